"""The leaderboard, and a report for each model that `querybench attack` has run on."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from querybench.benchmark.analysis.arenas import arenas_of
from querybench.benchmark.papers.catalogue import is_ranked
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Command, Latest
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.assessment_json import assessment_object
from querybench.benchmark.reports.assessment_page import assessment_of, assessment_page, gate_of
from querybench.benchmark.reports.comparison_page import comparison_files
from querybench.benchmark.reports.markup import MARKDOWN, as_json
from querybench.benchmark.reports.ranking import LEGEND, Ranking

REPORT, LEADERBOARD, ASSESSMENT = "report.md", "leaderboard.md", "assessment.json"


def attack_files(
    records: list[Record], latest: Latest, changed: Collection[str] | None = None
) -> dict[str, bytes | Costly]:
    """Given the keys that have `changed`, it leaves out the reports of all other arenas, of which there may be many."""
    rankings = [Ranking(arena) for arena in arenas_of(filter(is_ranked, records), latest.attack.keys)]
    strict = {
        f"figures/ranking-{each.mark}.svg": each
        for each in rankings
        if each.arena.experiment.protocol.counting == "strict"
    }
    files: dict[str, bytes | Costly] = {
        path: _plot(each) if changed is None else Costly(_versions(each), partial(_plot, each))
        for path, each in strict.items()
    }
    files[LEADERBOARD] = MARKDOWN.render("leaderboard", rankings=strict, legend=LEGEND).encode()
    own = [each for each in rankings if any(one.experiment.protocol.on_own_model for one in each.arena.records)]
    own.sort(key=lambda each: (each.arena.experiment.key in latest.attack.keys, each.arena.records[-1].finished_at))
    for ranking in own:
        if changed is None or ranking is own[-1] or any(one.experiment.key in changed for one in ranking.arena.records):
            files |= _report_files(ranking, latest.attack if ranking is own[-1] else None)
    if latest.sweep:
        from querybench.benchmark.reports.sweeps import Sweep  # A single attack need not wait for the papers' tables.

        files |= Sweep.of(records, latest.sweep).files()
    return files | comparison_files(records, latest.comparison)


def _report_files(ranking: Ranking, command: Command | None) -> dict[str, bytes]:
    """That of the latest `command` also stands at the top of the folder, with its gate."""
    page = assessment_page(ranking)
    figures = page.figure_files(ranking.mark)
    name = re.sub(r"[^A-Za-z0-9_]+", "_", ranking.arena.experiment.ingredients["target"].name).strip("_")[:60]
    files = figures | {f"runs/{name}-{ranking.mark}.md": page.markdown(f"../{path}" for path in figures)}
    if not command:
        return files
    page = replace(page, gate=gate_of(ranking.arena.records, command))
    gate = {"fail_above": command.fail_above if page.gate else None, "passed": page.gate.passed if page.gate else None}
    return files | {
        REPORT: page.markdown(figures),
        "report.html": page.html(),
        ASSESSMENT: as_json(assessment_object(assessment_of(ranking)) | gate),
    }


def _plot(ranking: Ranking) -> bytes:
    return ranking.plot.svg(ranking.heading, ranking.description).encode()


def _versions(ranking: Ranking) -> str:
    return str([(record.experiment.key, record.finished_at) for record in ranking.arena.records])
