"""The tables under a block, with a line for each cell."""

import numpy as np

from querybench.benchmark.analysis.estimates import Estimate
from querybench.benchmark.analysis.pairwise import cost_ratio, costs
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.verdicts import COUNT_MARGIN, DISTANCE_MARGIN
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.figures import CALLS, DISTANCE, MAXIMUM, NOTHING, Metric, with_interval
from querybench.benchmark.reports.layout import Block, model_title, stand_in_mark

COUNTS = ("queries", "calls")


def intervals(blocks: list[Block]) -> Annex:
    metrics = (*blocks[0].metrics, CALLS)
    rows = [
        (*_place(block, result), f"{result.figures.images:,}", *(_interval(metric, result) for metric in metrics))
        for block in blocks
        for result in map(block.section.results.__getitem__, block.cells)
    ]
    reading = "Brackets hold 95 % intervals." + " These are each cell's first seed." * (
        len(blocks[0].section.seeds) > 1
    )
    return Annex(
        "Intervals and calls",
        reading,
        ("Setting", "Attack", "Model", "Images", *(each.title for each in metrics)),
        rows,
    )


def ratios(blocks: list[Block]) -> Annex:
    metrics, paper = [metric for metric in blocks[0].metrics if metric is not MAXIMUM], blocks[0].cells[0].paper
    rows = [
        (*_place(block, result), *(_ratio(metric, result) for metric in metrics))
        for block in blocks
        for result in map(block.section.results.__getitem__, block.cells)
        if result.verdict.comparisons
    ]
    other = f"{DISTANCE_MARGIN:g} for a distance" if DISTANCE in metrics else f"{COUNT_MARGIN:g} for a count"
    reading = (
        f"A figure agrees if its whole 95 % interval lies within {paper.rate_margin:g} points of the published "
        f"success rate, or within a factor of {other}. It differs if a test shows that, allowing for the number "
        "of cells. Both allow for the paper's own sampling noise. A cell has the weakest word of its figures."
    )
    return Annex(
        "Ours ÷ published, figure by figure",
        reading,
        ("Setting", "Attack", "Model", *(each.title for each in metrics)),
        rows,
    )


def _place(block: Block, result: Result) -> tuple[str, str, str]:
    return ", ".join(result.cell.block), result.cell.attack_title, model_title(result) + block.mark(result.cell)


def _interval(metric: Metric, result: Result) -> str:
    return with_interval(estimate, metric.write) if (estimate := metric.estimate(result.figures)) else NOTHING


def _ratio(metric: Metric, result: Result) -> str:
    if not (comparison := result.verdict.comparisons.get(metric.name)):
        return NOTHING
    ratio = with_interval(comparison.ratio, "{:.2f}".format) if comparison.ratio else NOTHING
    return f"{ratio}, {comparison.word}" if result.is_judged else ratio


def contests(blocks: list[Block]) -> Annex:
    """Each added row against the best of the paper's attacks, under each count."""
    section = blocks[0].section
    theirs = {cell.attack for cell in section.cells}
    rows = []
    for block in blocks:
        for column in block.columns.values():
            papers = [
                cell for cell in column if cell.attack in theirs and not (cell.addition and cell.addition.settings)
            ]
            for cell in (cell for cell in column if cell not in papers):
                pairs = {rival: pair for rival in papers if (pair := _paired(section.runs[cell], section.runs[rival]))}
                rows.append((*_place(block, section.results[cell]), *(_contest(pairs, count) for count in COUNTS)))
    reading = (
        "The ratio of the mean costs on the same images, with its paired 95 % interval, against the cheapest of the "
        "paper's attacks that was run. A failure costs the whole budget, and an image's cost is its mean over the "
        "seeds. Calls include the success checks that are free under the paper's rule, and stop at the same budget."
    )
    headers = "Setting", "Attack", "Model", *(f"In {count}" for count in COUNTS)
    return Annex("The added rows against the paper's best", reading, headers, rows)


def _paired(ours: list[Result], theirs: list[Result]) -> list[tuple[Record, Record]]:
    """The valid runs of the two that had the same seed, target, images and radius."""

    def arena(result: Result) -> object:
        experiment = result.record.experiment
        shared = [each.checksum for role in ("target", "images") if (each := experiment.ingredients.get(role))]
        return shared, experiment.protocol, experiment.epsilon

    pairs = [(one, other) for one in ours for other in theirs if arena(one) == arena(other)]
    return [(one.record, other.record) for one, other in pairs if not one.rejected and not other.rejected]


def _contest(pairs: dict[Cell, list[tuple[Record, Record]]], count: str) -> str:
    if not pairs:
        return NOTHING
    pooled = {rival: [_mean_costs(side, count) for side in zip(*each, strict=True)] for rival, each in pairs.items()}
    best = min(pooled, key=lambda rival: np.mean(costs(pooled[rival][1])))
    ratio = cost_ratio(*pooled[best])
    return (
        f"{_word(ratio)} {best.attack_title}{stand_in_mark(pooled[best][1])}: {with_interval(ratio, '{:.2f}'.format)}"
    )


def _mean_costs(records: tuple[Record, ...], count: str) -> Record:
    """As a record in which each image took its mean cost."""
    budget, taken = records[0].experiment.protocol.budget, dict[int, list[int]]()
    outcomes = {outcome.image: outcome for record in records for outcome in record.outcomes}
    for outcome in (outcome for record in records for outcome in record.outcomes):
        taken.setdefault(outcome.image, []).append(min(budget, getattr(outcome, count)) if outcome.success else budget)
    means = [
        outcomes[image].model_copy(update={"success": True, "queries": np.mean(each)}) for image, each in taken.items()
    ]
    return records[0].model_copy(update={"outcomes": means})


def _word(ratio: Estimate) -> str:
    low, high = ratio.interval or (0, np.inf)
    return "cheaper than" if high < 1 else "dearer than" if low > 1 else "cannot tell from"
