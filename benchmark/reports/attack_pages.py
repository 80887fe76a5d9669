"""The leaderboard, and the report on the latest `querybench attack`."""

import hashlib

from querybench.benchmark.analysis.arenas import arenas_of
from querybench.benchmark.records.format import CUSTOM, Record
from querybench.benchmark.reports.markup import MARKDOWN
from querybench.benchmark.reports.ranking import Ranking

REPORT, LEADERBOARD = "report.md", "leaderboard.md"


def attack_files(records: list[Record]) -> dict[str, bytes]:
    arenas = arenas_of(records)
    strict = [Ranking(arena) for arena in arenas if arena.experiment.protocol.counting == "strict"]
    rankings = {_figure_path(ranking): ranking for ranking in strict}
    files = {LEADERBOARD: MARKDOWN.render("leaderboard", rankings=rankings).encode()}
    own = [arena for arena in arenas if arena.experiment.protocol.preset == CUSTOM]
    if not rankings and not own:
        return files
    from querybench.benchmark.reports.ranking_plots import plot_curves, plot_examples  # Matplotlib is slow to load.

    files |= {path: plot_curves(ranking) for path, ranking in rankings.items()}
    if own:
        latest = Ranking(max(own, key=lambda arena: arena.records[-1].finished_at))
        plots = {_figure_path(latest): files.get(_figure_path(latest)) or plot_curves(latest)}
        plots |= {"figures/report-examples.png": examples} if (examples := plot_examples(latest)) else {}
        remarks = latest.arena.records[-1].remarks
        files |= plots | {
            REPORT: MARKDOWN.render("report", ranking=latest, remarks=remarks, plots=list(plots)).encode()
        }
    return files


def _figure_path(ranking: Ranking) -> str:
    return f"figures/ranking-{hashlib.sha256(ranking.arena.identity.encode()).hexdigest()[:8]}.png"
