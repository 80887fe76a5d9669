"""The substitutes behind a DaST table, and what they cost."""

from dataclasses import dataclass

from querybench.benchmark.papers.dast import PUBLISHED_ACCURACY, DastCell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Ingredient
from querybench.benchmark.reports.layout import stand_in_mark
from querybench.benchmark.reports.markup import Annex
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.wording import NOTHING
from querybench.models.training.history import History


@dataclass(frozen=True)
class Stolen:
    cell: DastCell
    result: Result
    ingredient: Ingredient
    history: History

    @property
    def title(self) -> str:
        return self.ingredient.title + stand_in_mark(self.result.record)


def stolen_in(section: Section) -> list[Stolen]:
    found = {}
    for cell, result in section.results.items():
        ingredient = result.record.experiment.ingredients.get("substitute")
        if isinstance(cell, DastCell) and ingredient and ingredient.history:
            found[ingredient.checksum] = Stolen(cell, result, ingredient, ingredient.history)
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
    accuracies = (
        stolen.ingredient.clean_accuracy,
        PUBLISHED_ACCURACY.get((cell.method, str(cell.substitute), cell.target)),
    )
    counts = history.queries, history.calls, history.assessment_calls, history.periods[history.kept].queries
    collapsed = sum(period.collapsed for period in history.periods)
    remarks = [
        *history.changes,
        *([f"collapsed in {collapsed} of {len(history.periods)} periods"] if collapsed else []),
    ]
    return (
        stolen.title,
        *(NOTHING if value is None else f"{value:.2f}" for value in accuracies),
        *(f"{count:,}" for count in counts),
        "labelled test images" if history.chosen_on_test_data else "no real image",
        ", ".join(remarks) or NOTHING,
    )
