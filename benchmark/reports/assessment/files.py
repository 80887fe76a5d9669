"""Which pages the runs of `querybench attack` and `querybench compare` get, and under what names."""

import re
from collections.abc import Collection

from querybench.benchmark.analysis.leaderboard import leaderboard_groups
from querybench.benchmark.papers.catalogue import is_ranked
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Command, Latest
from querybench.benchmark.reports.assessment.comparison import comparison_files
from querybench.benchmark.reports.assessment.headline import assessment_object
from querybench.benchmark.reports.assessment.leaderboard import Ranking, leaderboard_page
from querybench.benchmark.reports.assessment.report import assessment_of, gate_of, report_page
from querybench.benchmark.reports.assessment.sweep import Sweep
from querybench.benchmark.reports.formats import Files, as_json, page_files

REPORT = "report.md"
SWEEP = "sweep.md"


def assessment_files(records: list[Record], latest: Latest, changed: Collection[str] | None = None) -> Files:
    """Given the keys that have `changed`, it leaves out the reports on other records, of which there may be many."""
    rankings = [Ranking(group) for group in leaderboard_groups(filter(is_ranked, records), latest.attack.keys)]
    strict = [each for each in rankings if each.group.experiment.protocol.counting == "strict"]
    files = page_files(leaderboard_page(strict), "leaderboard.md")
    own = [each for each in rankings if any(one.experiment.protocol.on_own_model for one in each.group.records)]
    own.sort(key=lambda each: (each.group.experiment.key in latest.attack.keys, each.group.records[-1].finished_at))
    for ranking in own:
        if changed is None or ranking is own[-1] or any(one.experiment.key in changed for one in ranking.group.records):
            model = re.sub(r"[^A-Za-z0-9_]+", "_", ranking.group.experiment.ingredients["target"].name)
            files |= page_files(report_page(ranking), f"runs/{model.strip('_')[:60]}-{ranking.mark}.md")
    if own:
        files |= _latest_report(own[-1], latest.attack)
    sweep = Sweep.of(records, latest.sweep)
    if sweep.records:
        files |= page_files(sweep.page, SWEEP)
    return files | comparison_files(records, latest.comparison)


def _latest_report(ranking: Ranking, command: Command) -> Files:
    """It also stands at the top of the folder, with the command's gate."""
    gate = gate_of(ranking.group.records, command)
    outcome = {"fail_above": command.fail_above if gate else None, "passed": gate.passed if gate else None}
    files = page_files(report_page(ranking, gate), REPORT, "report.html")
    return files | {"assessment.json": as_json(assessment_object(assessment_of(ranking)) | outcome)}
