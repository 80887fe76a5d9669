"""The curves and histograms of the paper's Figures 4 to 17, for each dataset and norm of a section."""

import io
import textwrap
import warnings
from functools import partial
from importlib.metadata import version
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from querybench.benchmark.analysis.estimates import Figures
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.curves import success_by_budget
from querybench.benchmark.reports.drawing import drawing
from querybench.benchmark.reports.sections import Section

LABELS = (("Budget", "Success %"), ("Success %", "Avg. queries"), ("Queries", "Images"))
HISTOGRAM_BINS = 20
DRAWN_BY = f"Matplotlib {version('matplotlib')}, Pillow {version('pillow')}"


def mean_by_success(figures: Figures) -> tuple[list[float], list[float]]:
    """Equation 3: the mean over the cheapest images that make up each success rate."""
    reached = np.arange(1, len(figures.queries) + 1)
    return list(100 * reached / figures.images), list(np.cumsum(sorted(figures.queries)) / reached)


def plots_of(table: str, section: Section) -> dict[str, Costly]:
    """PNG files, by their path in the reports folder."""
    plots = {}
    for (dataset, norm), group in groupby(section.results.values(), lambda each: (each.cell.dataset, each.cell.norm)):
        draw = partial(_plot, f"{TITLES[dataset]}, {TITLES[norm]}", section, results := list(group))
        plots[f"figures/{table}-{dataset}-{norm}.png"] = drawing(
            (each.record for each in results), section.heading, draw
        )
    return plots


def _plot(title: str, section: Section, results: list[Result]) -> bytes:
    targets = list(dict.fromkeys(result.cell.target for result in results))
    # Colours come from the whole table, so that an attack keeps its own whatever was run.
    attacks = list(dict.fromkeys(reading.attack_title for cell in section.cells for reading in cell.readings))
    figure = Figure(figsize=(max(9, 3.4 * len(targets)), 9))
    figure.subplots_adjust(left=0.08, right=0.98, top=0.86, bottom=0.12, hspace=0.35, wspace=0.22)
    grid = figure.subplots(len(LABELS), len(targets), squeeze=False, sharey="row")
    dearest = max((queries for result in results for queries in result.figures.queries), default=1)
    for result in results:
        colour = f"C{attacks.index(result.cell.attack_title)}"
        _draw(list(grid[:, targets.index(result.cell.target)]), result, section.protocol.budget, dearest, colour)
    for row, (across, up) in zip(grid, LABELS, strict=True):
        row[0].set_ylabel(up)
        for axes in row:
            axes.set_xlabel(across)
    lines = {str(line.get_label()): line for axes in grid[0] for line in axes.lines}
    figure.legend(list(lines.values()), list(lines), loc="lower center", ncols=4, frameon=False)
    return as_png(figure, f"{title}\n{section.heading}")


def as_png(figure: Figure, title: str) -> bytes:
    figure.suptitle(title, parse_math=False, fontsize=11)
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A user's names may be in any script. The page has them.
        figure.savefig(image, format="png", dpi=80, metadata={"Software": DRAWN_BY})
    return image.getvalue()


def _draw(column: list[Axes], result: Result, budget: int, dearest: int, colour: str) -> None:
    by_budget, by_success, histogram = column
    figures, target = result.figures, result.record.experiment.ingredients["target"].title
    corners = success_by_budget(figures.queries, figures.images, budget)
    by_budget.step(*corners, where="post", color=colour, label=result.cell.attack_title)
    by_budget.set_title(f"{textwrap.fill(target, 34)}\n{figures.images:,} images", parse_math=False, fontsize=10)
    by_budget.set(xscale="log", ylim=(-2, 102))
    by_success.plot(*mean_by_success(figures), color=colour)
    by_success.set_xlim(0, 100)
    histogram.stairs(*np.histogram(figures.queries, HISTOGRAM_BINS, (0, dearest)), color=colour)
