"""The substitutes behind a DaST table, and what they cost."""

from dataclasses import dataclass

from querybench.benchmark.papers.dast import PUBLISHED_ACCURACY, DastCell
from querybench.benchmark.reports.layout import stand_in_mark
from querybench.benchmark.reports.markup import Annex
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.wording import NOTHING, applying, describe_accuracy
from querybench.models.training.history import History


@dataclass(frozen=True)
class Stolen:
    cell: DastCell
    title: str
    accuracy: float | None
    history: History


def stolen_in(section: Section) -> list[Stolen]:
    found = {}
    for cell, result in section.results.items():
        if isinstance(cell, DastCell) and result.history:
            used = result.record.experiment.ingredients["substitute"]
            title = used.title + stand_in_mark(result.record)
            found[used.checksum] = Stolen(cell, title, used.clean_accuracy, result.history)
    return list(found.values())


def substitute_costs(section: Section) -> Annex:
    return Annex(
        "What the substitutes cost",
        "A cell asks the target once for each image, but its substitute was trained on these queries first. Calls also "
        "count retries and steps repeated after an interruption. Measuring on test images afterwards is counted apart.",
        ("Substitute", "Accuracy %", "Paper", "Queries", "Calls", "Measuring", "Kept after", "Chosen on", "Remarks"),
        [_row(stolen) for stolen in stolen_in(section)],
    )


def _row(stolen: Stolen) -> tuple[str, ...]:
    cell, history = stolen.cell, stolen.history
    accuracies = stolen.accuracy, PUBLISHED_ACCURACY.get((cell.method, str(cell.substitute), cell.target))
    counts = history.queries, history.calls, history.assessment_calls, history.periods[history.kept].queries
    collapsed = sum(period.collapsed for period in history.periods)
    one_sided = f"nearly all one label in {collapsed} of {len(history.periods)} periods"
    remarks = [*history.changes, *applying({one_sided: collapsed})]
    return (
        stolen.title,
        *map(describe_accuracy, accuracies),
        *(f"{count:,}" for count in counts),
        "labelled test images" if history.chosen_on_test_data else "no real image",
        ", ".join(remarks) or NOTHING,
    )
