"""How figures are written, in the terminal and on every page."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter

from querybench.benchmark.analysis.estimates import Estimate, Figures
from querybench.benchmark.papers.cell import SIMULATOR_PAPER, Cell, Published
from querybench.benchmark.papers.dast import DAST
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Experiment

NOTHING = "–"


def count(value: float) -> str:
    """Rounded half up, as in the paper."""
    return str(math.floor(value + 0.5))


def percentage(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def length(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "∞"


def describe_threat(experiment: Experiment) -> str:
    if (epsilon := experiment.epsilon) is None:
        return f"{TITLES[experiment.norm]} with no radius, {experiment.goal}"
    in_levels = experiment.norm == "linf" and round(255 * epsilon, 9) % 1 == 0
    radius = f"{255 * epsilon:.0f}/255" if in_levels else f"{epsilon:g}"
    return f"{TITLES[experiment.norm]} ≤ {radius}, {experiment.goal}"


def with_interval(estimate: Estimate, write: Callable[[float], str], mark: str = "") -> str:
    return write(estimate.value) + mark + (f" ({'–'.join(map(write, estimate.interval))})" if estimate.interval else "")


@dataclass(frozen=True)
class Metric:
    name: str  # as a verdict gives it
    title: str
    estimate: Callable[[Figures], Estimate | None]
    published_value: Callable[[Published], float | None]
    write: Callable[[float], str]

    def ours(self, figures: Figures) -> str:
        estimate = self.estimate(figures)
        return self.write(estimate.value) if estimate else NOTHING

    def interval(self, figures: Figures) -> str:
        estimate = self.estimate(figures)
        return "–".join(map(self.write, estimate.interval)) if estimate and estimate.interval else NOTHING

    def published(self, published: Published | None) -> str:
        value = self.published_value(published) if published else None
        return NOTHING if value is None else self.write(value)


SUCCESS = Metric("success rate", "Success %", attrgetter("success_rate"), attrgetter("success_rate"), percentage)
MEAN = Metric("mean", "Avg. queries", attrgetter("mean_queries"), attrgetter("mean_queries"), count)
MEDIAN = Metric("median", "Median queries", attrgetter("median_queries"), attrgetter("median_queries"), count)
MAXIMUM = Metric("maximum", "Max. queries", attrgetter("max_queries"), attrgetter("max_queries"), count)
DISTANCE = Metric("distance", "Distance", attrgetter("mean_distance"), attrgetter("distance"), "{:.2f}".format)
METRICS = {SIMULATOR_PAPER: (SUCCESS, MEAN, MEDIAN), DAST: (replace(SUCCESS, write="{:.2f}".format), DISTANCE)}


def metrics_of(cell: Cell) -> tuple[Metric, ...]:
    """Those of the cell's table, in its order."""
    return (MEAN, MEDIAN, MAXIMUM, SUCCESS) if cell.table == "table2" else _compared(cell)


def _compared(cell: Cell) -> tuple[Metric, ...]:
    return (*METRICS[DAST], MEAN) if cell.table == "dast6" else METRICS[cell.paper]


def comparison_headers(cell: Cell) -> tuple[str, ...]:
    return "Cell", "Images", *(metric.title for metric in _compared(cell)), "Avg. calls", "Verdict"


def verdict_text(result: Result) -> str:
    failed = f"{len(result.rejected)} FAILED VERIFICATION; " if result.rejected else ""
    return f"{failed}{result.verdict}"


def comparison_row(result: Result) -> list[str]:
    figures = result.figures
    return [
        result.cell.name,
        str(figures.images),
        *(f"{metric.ours(figures)} ({metric.published(result.cell.published)})" for metric in _compared(result.cell)),
        NOTHING if figures.mean_calls is None else count(figures.mean_calls),
        verdict_text(result),
    ]
