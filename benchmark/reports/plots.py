"""The plots of a table's section."""

import textwrap
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from querybench.benchmark.analysis.estimates import Figures, summarise
from querybench.benchmark.papers.added import RADIUS, AddedCell, as_word
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reports.curves import Plot, success_by_budget
from querybench.benchmark.reports.drawing import MOST_CURVES, Drawing, add_legend, style
from querybench.benchmark.reports.figures import MAXIMUM, MEAN, SUCCESS
from querybench.benchmark.reports.layout import Block, grouped
from querybench.benchmark.reports.sections import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_WIDTH = 6.9  # inches, of both columns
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
    return Drawing(
        f"Ours against published\n{section.heading}", section.records, partial(_draw_against, section, blocks)
    )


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
    """One for each setting that has several values, and for the radius."""
    values = grouped((cell for cell in block.cells if cell.swept), lambda cell: tuple(cell.swept))
    names = dict.fromkeys(name for each in values for name in each)
    return {
        f"{block.name}-{'eps' if name == RADIUS else as_word(name)}": Drawing(
            f"{block.title}\n{block.section.heading}", block.section.records, partial(_draw_sweep, block, name)
        )
        for name in names
        if len({_position(cell, name) for cell in block.cells} - {None}) > 1
    }


def _position(cell: Cell, name: str) -> float | str | None:
    if name == RADIUS:
        return cell.epsilon * (255 if cell.norm == "linf" else 1)
    value = dict(cell.settings).get(name) if isinstance(cell, AddedCell) else None
    return str(value) if isinstance(value, bool) else value


def _draw_sweep(block: Block, name: str, figure: "Figure") -> None:
    def curve(cell: Cell) -> str:
        return cell.attack_title.replace(f", {name} = {cell.swept.get(name)}", "")

    swept = [cell for cell in block.cells if _position(cell, name) is not None]
    titles = list(grouped(swept, curve))
    figure.set_size_inches(PAGE_WIDTH, 4.6)
    grid = figure.subplots(2, len(block.columns), squeeze=False, sharex=True, sharey="row")
    for (column, cells), pair in zip(block.columns.items(), grid.T, strict=True):
        for title, along in grouped((cell for cell in cells if cell in swept), curve).items():
            along.sort(key=lambda cell: _position(cell, name) or 0)
            for axes, metric in zip(pair, (SUCCESS, MEAN), strict=True):
                heights = [metric.over_seeds([result.figures for result in block.section.runs[cell]]) for cell in along]
                means = [np.mean(each) if each else np.nan for each in heights]
                axes.plot([_position(cell, name) for cell in along], means, label=title, **style(titles.index(title)))
        pair[0].set_title(textwrap.fill(block.model(column), 90 // len(block.columns)), parse_math=False, fontsize=9)
        pair[1].set_xlabel(f"{name} × 255" if name == RADIUS and swept[0].norm == "linf" else name)
    grid[0, 0].set(ylabel=SUCCESS.title, ylim=(-2, 102))
    grid[1, 0].set_ylabel(MEAN.title)
    add_legend(figure, 3)
