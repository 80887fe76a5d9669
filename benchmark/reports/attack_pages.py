"""The leaderboard, and a report for each model that `querybench attack` has run on."""

import hashlib
import re
from collections.abc import Collection

from querybench.benchmark.analysis.arenas import arenas_of
from querybench.benchmark.papers.catalogue import is_ranked
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.drawing import drawing
from querybench.benchmark.reports.markup import MARKDOWN
from querybench.benchmark.reports.ranking import Ranking

REPORT, LEADERBOARD = "report.md", "leaderboard.md"


def attack_files(records: list[Record], latest: Collection[str]) -> dict[str, bytes | Costly]:
    rankings = [Ranking(arena) for arena in arenas_of(filter(is_ranked, records), latest)]
    strict = [each for each in rankings if each.arena.experiment.protocol.counting == "strict"]
    files: dict[str, bytes | Costly] = dict(_plot("ranking", each) for each in strict)
    files[LEADERBOARD] = MARKDOWN.render("leaderboard", rankings=dict(zip(files, strict, strict=True))).encode()
    own = [each for each in rankings if any(one.experiment.protocol.on_own_model for one in each.arena.records)]
    own.sort(key=lambda each: (each.arena.experiment.key in latest, each.arena.records[-1].finished_at))
    for ranking in own:
        plots = dict([_plot("ranking", ranking)])
        if any(outcome.picture for record in ranking.arena.records for outcome in record.outcomes):
            plots |= [_plot("examples", ranking)]
        name = re.sub(r"[^A-Za-z0-9_]+", "_", ranking.arena.experiment.ingredients["target"].name).strip("_")[:60]
        files |= plots | {f"runs/{name}-{_mark(ranking)}.md": _report(ranking, [f"../{path}" for path in plots])}
        if ranking is own[-1]:
            files[REPORT] = _report(ranking, list(plots))
    return files


def _report(ranking: Ranking, plots: list[str]) -> bytes:
    return MARKDOWN.render("report", ranking=ranking, remarks=ranking.arena.records[-1].remarks, plots=plots).encode()


def _plot(kind: str, ranking: Ranking) -> tuple[str, Costly]:
    def draw() -> bytes:
        from querybench.benchmark.reports.ranking_plots import plot_curves, plot_examples  # Matplotlib is slow to load.

        return plot_curves(ranking) if kind == "ranking" else plot_examples(ranking)

    return f"figures/{kind}-{_mark(ranking)}.png", drawing(ranking.arena.records, ranking.heading, draw)


def _mark(ranking: Ranking) -> str:
    return hashlib.sha256(ranking.arena.identity.encode()).hexdigest()[:8]
