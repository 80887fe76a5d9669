"""Each row that a user added to a table, against the best of the paper's attacks."""

from statistics import fmean

from querybench.benchmark.analysis.arenas import shared_checksums
from querybench.benchmark.analysis.estimates import rejected_in
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.analysis.pairwise import cost_ratio, costs
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.layout import PLACE, Block, stand_in_mark
from querybench.benchmark.reports.markup import Annex
from querybench.benchmark.reports.wording import NOTHING, with_interval
from querybench.methods.vocabulary import Counting

COUNTINGS: dict[Counting, str] = {"paper": "In queries", "strict": "In calls"}
Runs = list[tuple[Record, Record]]  # of a row and its rival, seed by seed


def contests(blocks: list[Block]) -> Annex:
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
                rows.append((*block.place(section.results[cell]), *(_contest(pairs, each) for each in COUNTINGS)))
    reading = (
        "The ratio of the mean costs on the same images, with its paired 95 % interval, against the cheapest of the "
        "paper's attacks that was run. A failure costs the whole budget, and an image's cost is its mean over the "
        "seeds. Calls include the success checks that are free under the paper's rule, and stop at the same budget."
    )
    return Annex("The added rows against the paper's best", reading, (*PLACE, *COUNTINGS.values()), rows)


def _paired(ours: list[Result], theirs: list[Result]) -> Runs:
    """The valid runs of the two that had the same seed, target, images and radius."""

    def arena(record: Record) -> object:
        return shared_checksums(record.experiment), record.experiment.protocol, record.experiment.epsilon

    pairs = [(one.record, other.record) for one in ours for other in theirs]
    return [(one, other) for one, other in pairs if arena(one) == arena(other) and not rejected_in(one, other)]


def _contest(pairs: dict[Cell, Runs], counting: Counting) -> str:
    if not pairs:
        return NOTHING
    sides = {rival: [_mean_costs(side, counting) for side in zip(*runs, strict=True)] for rival, runs in pairs.items()}
    best = min(sides, key=lambda rival: fmean(sides[rival][1].values()))
    ratio = cost_ratio(*sides[best])
    word = "cheaper than" if ratio.is_below(1) else "dearer than" if ratio.is_above(1) else "cannot tell from"
    return f"{word} {best.attack_title}{stand_in_mark(pairs[best][0][1])}: {with_interval(ratio, '{:.2f}'.format)}"


def _mean_costs(records: tuple[Record, ...], counting: Counting) -> dict[int, float]:
    budget = records[0].experiment.protocol.budget
    by_image = grouped((pair for record in records for pair in costs(record, counting).items()), lambda pair: pair[0])
    return {image: fmean(min(cost, budget) for _, cost in pairs) for image, pairs in by_image.items()}
