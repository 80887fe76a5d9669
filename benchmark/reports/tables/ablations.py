"""The four panels of the paper's Figure 3."""

from functools import partial
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from querybench.benchmark.papers.ablations import SWEEPS, TRACE, ablation_cells
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.metrics import MEAN, SUCCESS, Metric
from querybench.benchmark.reports.plots import Plot, style
from querybench.benchmark.reports.tables.result_sets import ResultSet, result_sets

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANELS = {
    "interval": ("(b) Interval m", SUCCESS),
    "warm_up": ("(c) Warm-up steps", MEAN),
    "queue_length": ("(d) Length of the queue", MEAN),
}


def ablation_plots(records: list[Record]) -> list[Plot]:
    # The two goals have different budgets under quick, so each protocol gets a figure of its own.
    plots = []
    for each in result_sets(list(ablation_cells()), records):
        target = each.records[0].experiment.ingredients["target"].title
        title = f"{target}, CIFAR-10, ℓ₂, up to {each.protocol.images:,} images\n{each.heading}"
        plots.append(Plot(f"figure3-{each.number}", title, each.records, partial(_draw, each)))
    return plots


def _mean_trace(result: Result) -> list[float]:
    """At each position, the mean over the images that were still under attack."""
    columns = zip_longest(*(outcome.trace or () for outcome in result.record.outcomes))
    return [float(np.mean([error for error in column if error is not None])) for column in columns]


def _draw(result_set: ResultSet, figure: "Figure") -> None:
    figure.set_size_inches(8, 6.5)
    precision, *sweeps = figure.subplots(2, 2).flat
    results = list(result_set.results.values())
    for result in results:
        if result.cell.change == TRACE:
            errors = _mean_trace(result)
            precision.plot(
                range(1, len(errors) + 1), errors, **style(len(precision.lines)), label=result.cell.attack_title
            )
    precision.set(xlabel="(a) Answers of the target after the warm-up", ylabel="Squared error on the new pair")
    precision.set_yscale("log")
    for axes, setting in zip(sweeps, SWEEPS, strict=True):
        label, metric = PANELS[setting]
        _draw_sweep(axes, setting, metric, results)
        axes.set(xlabel=label, ylabel=metric.title)
    for axes in figure.axes:
        axes.locator_params("x", integer=True)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)


def _draw_sweep(axes: "Axes", setting: str, metric: Metric, results: list[Result]) -> None:
    for goal, group in groupby(results, lambda result: result.cell.goal):
        points = [
            (change[1], estimate.value, *(estimate.interval or (np.nan, np.nan)))
            for result in group
            if (change := result.cell.change) and change[0] == setting and (estimate := metric.estimate(result.figures))
        ]
        if points:
            values, middle, low, high = zip(*points, strict=True)
            (line,) = axes.plot(values, middle, **style(len(axes.lines)), label=f"{goal}, 95 % band")
            axes.fill_between(values, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
