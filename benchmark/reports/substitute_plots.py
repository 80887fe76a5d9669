"""How the training of a DaST table's substitutes went, and pictures of the attacks."""

import textwrap
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from querybench.benchmark.reports.drawing import Drawing, add_legend, style
from querybench.benchmark.reports.layout import stand_in_mark, whose_target
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.substitutes import Stolen, stolen_in
from querybench.models.pictures import decode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEGEND_LETTERS = 60
CURVES = {
    "transfer": "BIM transfer % (test images)",
    "accuracy": "Accuracy % (test images)",
    "agreement": "Agreement % (own images)",
    "commonest": "Commonest label % (own images)",
}


def substitute_plots(section: Section) -> dict[str, Drawing]:
    stolen = stolen_in(section)
    plots = (
        {"training": partial(_plot_training, stolen), "generated": partial(_plot_generated, stolen)} if stolen else {}
    )
    if any(outcome.picture for record in section.records for outcome in record.outcomes):
        plots["examples"] = partial(_plot_examples, section)
    title = f"Against {whose_target(section.results.values())}"
    return {f"{section.cells[0].table}-{name}": Drawing(title, section.records, draw) for name, draw in plots.items()}


def _plot_training(stolen: list[Stolen], figure: "Figure") -> None:
    figure.set_size_inches(9, 3 + 0.2 * len(stolen))
    for axes, (name, label) in zip(figure.subplots(1, len(CURVES)), CURVES.items(), strict=True):
        for number, each in enumerate(stolen):
            points = np.array([(period.queries, getattr(period, name)) for period in each.history.periods], float)
            axes.plot(*points.T, label=textwrap.fill(each.title, LEGEND_LETTERS), **style(number))
        axes.tick_params("x", which="minor", labelbottom=False)
        axes.set(xlabel="Training queries", xscale="log", ylabel=label, ylim=(-2, 102))
    add_legend(figure, 2)


def _plot_generated(stolen: list[Stolen], figure: "Figure") -> None:
    figure.set_size_inches(7, 0.5 + 1.2 * len(stolen))
    for axes, each in zip(figure.subplots(len(stolen), squeeze=False).flat, stolen, strict=True):
        axes.imshow(decode(each.history.generated), interpolation="nearest")
        axes.set_title(f"{each.title}:\n{each.cell.asked_about}", parse_math=False, fontsize=9)
        axes.set_axis_off()


def _plot_examples(section: Section, figure: "Figure") -> None:
    shown = [
        (cell, result, pictured)
        for cell, result in section.results.items()
        if (pictured := [outcome for outcome in result.record.outcomes if outcome.picture])
    ]
    columns = list(dict.fromkeys(cell.column for cell, _, _ in shown))
    rows = list(dict.fromkeys((cell.attack_title, cell.goal) for cell, _, _ in shown))
    figure.set_size_inches(max(9, 4.4 * len(columns)), 0.9 + 1.05 * len(rows))
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for cell, result, outcomes in shown:
        axes = grid[rows.index((cell.attack_title, cell.goal)), columns.index(cell.column)]
        axes.imshow(np.hstack([decode(str(outcome.picture)) for outcome in outcomes]), interpolation="nearest")
        marks = " ".join("✓" if outcome.success else "✗" for outcome in outcomes)
        axes.set_title(
            f"{cell.column}{stand_in_mark(result.record)}, {cell.attack_title}, {cell.goal}: {marks}", fontsize=9
        )
    figure.supxlabel("Pairs of a clean image and the attack's. ✓ marks a success.", fontsize=10)
