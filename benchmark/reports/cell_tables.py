"""The tables under a block, with a line for each cell."""

from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.verdicts import COUNT_MARGIN, DISTANCE_MARGIN
from querybench.benchmark.reports.layout import PLACE, Block
from querybench.benchmark.reports.markup import Annex
from querybench.benchmark.reports.metrics import CALLS, DISTANCE, MAXIMUM, Metric
from querybench.benchmark.reports.wording import NOTHING, with_interval


def intervals(blocks: list[Block]) -> Annex:
    metrics = (*blocks[0].metrics, CALLS)
    rows = [
        (*block.place(result), f"{result.figures.images:,}", *(_interval(metric, result) for metric in metrics))
        for block in blocks
        for result in block.results
    ]
    seeds = " These are each cell's first seed." if len(blocks[0].section.seeds) > 1 else ""
    headers = *PLACE, "Images", *(each.title for each in metrics)
    return Annex("Intervals and calls", f"Brackets hold 95 % intervals.{seeds}", headers, rows)


def ratios(blocks: list[Block]) -> Annex:
    metrics, paper = [metric for metric in blocks[0].metrics if metric is not MAXIMUM], blocks[0].cells[0].paper
    rows = [
        (*block.place(result), *(_ratio(metric, result) for metric in metrics))
        for block in blocks
        for result in block.results
        if result.verdict.comparisons
    ]
    other = f"{DISTANCE_MARGIN:g} for a distance" if DISTANCE in metrics else f"{COUNT_MARGIN:g} for a count"
    reading = (
        f"A figure agrees if its whole 95 % interval lies within {paper.rate_margin:g} points of the published "
        f"success rate, or within a factor of {other}. It differs if a test shows that, allowing for the number "
        "of cells. Both allow for the paper's own sampling noise. A cell has the weakest word of its figures."
    )
    return Annex("Ours ÷ published, figure by figure", reading, (*PLACE, *(each.title for each in metrics)), rows)


def _interval(metric: Metric, result: Result) -> str:
    return with_interval(estimate, metric.write) if (estimate := metric.estimate(result.figures)) else NOTHING


def _ratio(metric: Metric, result: Result) -> str:
    if not (comparison := result.verdict.comparisons.get(metric.name)):
        return NOTHING
    ratio = with_interval(comparison.ratio, "{:.2f}".format) if comparison.ratio else NOTHING
    return f"{ratio}, {comparison.word}" if result.is_judged else ratio
