"""The substitutes behind a DaST table: what they cost, how their training went, and pictures."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from querybench.benchmark.cells import TITLES
from querybench.benchmark.dast_cells import PUBLISHED_ACCURACY, DastCell
from querybench.benchmark.records import Ingredient
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.figures import NOTHING
from querybench.benchmark.reports.layout import stand_in_mark
from querybench.benchmark.reports.plots import as_png
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.results import Result
from querybench.models.pictures import decode
from querybench.models.training.history import History

CURVES = {
    "transfer": "BIM transfer % (test images)",
    "accuracy": "Accuracy % (test images)",
    "agreement": "Agreement % (generated)",
    "commonest": "Commonest label % (generated)",
}


@dataclass(frozen=True)
class Stolen:
    cell: DastCell
    result: Result
    ingredient: Ingredient
    history: History

    @property
    def title(self) -> str:
        return f"{TITLES[self.cell.method]}, {TITLES[str(self.cell.substitute)]}{stand_in_mark(self.result)}"


def _stolen(section: Section) -> list[Stolen]:
    found = {}
    for cell, result in section.results.items():
        ingredient = result.record.experiment.ingredients.get("substitute")
        if isinstance(cell, DastCell) and ingredient and ingredient.history:
            found[ingredient.checksum] = Stolen(cell, result, ingredient, ingredient.history)
    return list(found.values())


def substitute_annexes(section: Section) -> list[Annex]:
    annex = Annex(
        "What the substitutes cost",
        "A cell asks the target once for each image, but its substitute was trained on these queries first. Calls also "
        "count retries and steps repeated after an interruption. Measuring on test images afterwards is counted apart.",
        ("Substitute", "Accuracy %", "Paper", "Queries", "Calls", "Measuring", "Kept after", "Chosen on", "Remarks"),
        [_row(stolen) for stolen in _stolen(section)],
    )
    return [annex] if annex.rows else []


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


def substitute_plots(table: str, section: Section) -> dict[str, bytes]:
    stolen = _stolen(section)
    plots = {"training": _plot_training(stolen), "generated": _plot_generated(stolen)} if stolen else {}
    if figure := _plot_examples(section):
        plots["examples"] = figure
    return {f"figures/{table}-{name}.png": as_png(figure, section.heading) for name, figure in plots.items()}


def _plot_training(stolen: list[Stolen]) -> Figure:
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    for axes, (name, label) in zip(figure.subplots(1, len(CURVES)), CURVES.items(), strict=True):
        for each in stolen:
            points = np.array([(period.queries / 1e3, getattr(period, name)) for period in each.history.periods], float)
            axes.plot(*points.T, marker=".", label=each.title)
        axes.set(xlabel="Training queries, thousands", ylabel=label, ylim=(-2, 102))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _plot_generated(stolen: list[Stolen]) -> Figure:
    figure = Figure(figsize=(9, 0.5 + 1.25 * len(stolen)), layout="constrained")
    for axes, each in zip(figure.subplots(len(stolen), squeeze=False).flat, stolen, strict=True):
        axes.imshow(decode(each.history.generated), interpolation="nearest")
        axes.set_title(f"{each.title}: an image from each branch of the generator", fontsize=10)
        axes.set_axis_off()
    return figure


def _plot_examples(section: Section) -> Figure | None:
    shown = [
        (cell, result, pictured)
        for cell, result in section.results.items()
        if (pictured := [outcome for outcome in result.record.outcomes if outcome.picture])
    ]
    if not shown:
        return None
    columns = list(dict.fromkeys(cell.column for cell, _, _ in shown))
    rows = list(dict.fromkeys((cell.attack_title, cell.goal) for cell, _, _ in shown))
    figure = Figure(figsize=(max(9, 4.4 * len(columns)), 0.9 + 1.05 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for cell, result, outcomes in shown:
        axes = grid[rows.index((cell.attack_title, cell.goal)), columns.index(cell.column)]
        axes.imshow(np.hstack([decode(str(outcome.picture)) for outcome in outcomes]), interpolation="nearest")
        marks = " ".join("✓" if outcome.success else "✗" for outcome in outcomes)
        axes.set_title(f"{cell.column}{stand_in_mark(result)}, {cell.attack_title}, {cell.goal}: {marks}", fontsize=9)
    figure.supxlabel("Pairs of a clean image and the attack's. ✓ marks a success.", fontsize=10)
    return figure
