"""The plots of a table's section."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from querybench.benchmark.analysis.estimates import Figures, summarise
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.added import RADIUS
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reports.curves import Plot, success_by_budget
from querybench.benchmark.reports.drawing import MOST_CURVES, PAGE_WIDTH, Drawing, add_legend, style
from querybench.benchmark.reports.layout import Block
from querybench.benchmark.reports.metrics import MAXIMUM
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.sweep_plots import Row, sweep_plots
from querybench.methods.vocabulary import PUBLISHED_EPSILON

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HISTOGRAM_BINS = 20


def mean_by_success(figures: Figures) -> tuple[list[float], list[float]]:
    """Equation 3: the mean over the cheapest images that make up each success rate."""
    reached = np.arange(1, len(figures.queries) + 1)
    return list(100 * reached / figures.images), list(np.cumsum(sorted(figures.queries)) / reached)


def _pooled(section: Section, cells: list[Cell]) -> dict[str, Figures]:
    """Over all seeds. Only the first few get a name in a plot, so a user's own attacks go first."""
    theirs = {cell.attack for cell in section.cells}
    return {
        cell.attack_title: summarise([outcome for result in section.runs[cell] for outcome in result.record.outcomes])
        for cell in sorted(cells, key=lambda cell: cell.attack in theirs)
    }


def _columns(block: Block) -> dict[str, tuple[str, list[Cell]]]:
    """A title and the cells for each, by a name for its files."""
    return {
        f"{block.name}-{cells[0].target}": (f"{block.title}: {block.model(column)}", cells)
        for column, cells in block.columns.items()
    }


def curves(block: Block) -> dict[str, bytes]:
    """Success against budget for each column, as SVG."""
    section, budget, files = block.section, block.section.protocol.budget, {}
    for name, (title, cells) in _columns(block).items():
        drawn = {
            row: success_by_budget(each.queries, each.images, budget) for row, each in _pooled(section, cells).items()
        }
        files[name] = Plot("Budget, in queries", "Success %", budget, dict(drawn)).svg(title, section.heading).encode()
    return files


def panels(block: Block) -> dict[str, Drawing]:
    """The three kinds of plot of the paper's Figures 4 to 17, for each column."""
    section = block.section
    return {
        name: Drawing(f"{title}\n{section.heading}", section.records, partial(_draw_panels, section, cells))
        for name, (title, cells) in _columns(block).items()
    }


def _draw_panels(section: Section, cells: list[Cell], figure: "Figure") -> None:
    figure.set_size_inches(PAGE_WIDTH, 3)
    (by_budget, by_success, histogram), rows = figure.subplots(1, 3), _pooled(section, cells)
    dearest = max((queries for figures in rows.values() for queries in figures.queries), default=1)
    for number, (title, figures) in enumerate(rows.items()):
        look = style(number) | {"markevery": (number / MOST_CURVES / 3, 1 / 3), "linewidth": 1}
        budgets = np.unique(np.geomspace(1, section.protocol.budget, 200).round())
        reached = 100 * np.searchsorted(sorted(figures.queries), budgets, "right") / figures.images
        by_budget.plot(budgets, reached, label=title, **look)
        by_success.plot(*mean_by_success(figures), **look | ({} if figures.queries else {"markevery": None}))
        images, edges = np.histogram(figures.queries, HISTOGRAM_BINS, (0, dearest))
        histogram.plot((edges[1:] + edges[:-1]) / 2, 100 * images / figures.images, **look)
    by_budget.set(xlabel="Budget", ylabel="Success %", xscale="log", ylim=(-2, 102))
    by_success.set(xlabel="Success %", ylabel="Avg. queries", xlim=(0, 100))
    histogram.set(xlabel="Queries", ylabel="Images %")
    add_legend(figure)


def against_published(section: Section, blocks: list[Block]) -> Drawing:
    judged = section.judged_part
    return Drawing(f"Ours against published\n{judged.heading}", judged.records, partial(_draw_against, judged, blocks))


def _draw_against(section: Section, blocks: list[Block], figure: "Figure") -> None:
    metrics = [metric for metric in blocks[0].metrics if metric is not MAXIMUM]
    rows = grouped((result.cell for result in section.judged), lambda cell: cell.attack_title)
    figure.set_size_inches(PAGE_WIDTH, 3.3)
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        for number, (title, cells) in enumerate(rows.items()):
            points = [
                (metric.published_value(cell.published), ours.value, *(ours.interval or (ours.value, ours.value)))
                for cell in cells
                if cell.published and (ours := metric.estimate(section.results[cell].figures))
            ]
            published, value, low, high = np.array(points, float).reshape(-1, 4).T
            axes.vlines(published, low, high, style(number)["color"], linewidth=0.8)
            axes.plot(published, value, label=title, **style(number) | {"linestyle": "none"})
        limits = 0, max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot(limits, limits, color="0.6", linewidth=0.8, zorder=0)
        axes.set(title=metric.title, xlabel="Published", xlim=limits, ylim=limits, box_aspect=1)
    figure.axes[0].set_ylabel("Ours, with 95 % intervals")
    add_legend(figure)


def sweeps(block: Block) -> dict[str, Drawing]:
    section, radii = block.section, any(RADIUS in cell.swept for cell in block.cells)
    rows = [
        Row(
            model=block.model(cell.column),
            attack=cell.plain_title,
            norm=cell.norm,
            values=(cell.addition.settings if cell.addition else {}) | ({RADIUS: _radius(cell)} if radii else {}),
            runs=[result.figures for result in section.runs[cell]],
        )
        for cell in block.cells
    ]
    plots = sweep_plots(rows, f"{block.title}\n{section.heading}", section.records)
    return {f"{block.name}-{name}": each for name, each in plots.items()}


def _radius(cell: Cell) -> float:
    return (cell.addition and cell.addition.radius) or PUBLISHED_EPSILON[cell.norm]
