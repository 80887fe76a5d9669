"""Whether a row of Table 3 or 4 replicates: is its cost relative to Bandits on public networks what the paper found?"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import geometric_mean

from querybench.benchmark.analysis.estimates import CONFIDENCE, Estimate, rejected_in
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.analysis.pairwise import mean_queries_ratio
from querybench.benchmark.papers.cell import PUBLISHED_BUDGET, Cell
from querybench.benchmark.papers.replication import TABLES, ReplicationCell, replication_cells
from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.papers.verdicts import (
    COUNT_MARGIN,
    FALSE_ALARM,
    MIN_IMAGES,
    MIN_SUCCESSES,
    Verdict,
    stand_ins,
)
from querybench.benchmark.records.format import Record

BASELINE = "bandits"


@dataclass(frozen=True)
class Run:
    """An attack on one public network, and Bandits on the same images. Bandits itself has no baseline."""

    cell: ReplicationCell
    record: Record
    baseline: Record | None

    def cost(self, confidence: float = CONFIDENCE) -> Estimate:
        return mean_queries_ratio(self.record, self.baseline, confidence)

    @property
    def has_stand_in(self) -> bool:
        """Among the attack's own networks."""
        return bool(stand_ins(self.record.experiment) - {"target"})


@dataclass(frozen=True)
class Row:
    cells: list[Cell]  # the paper's, one for each of its four targets
    runs: list[Run]
    compared: int  # how many of the table's rows were run

    @cached_property
    def published(self) -> list[float]:
        means = {cell.name: cell.published.mean_queries or 0 for cell in simulator_cells() if cell.published}
        if self.cells[0].attack == BASELINE:
            return [means[cell.name] for cell in self.cells]
        return [means[cell.name] / means[replace(cell, attack=BASELINE).name] for cell in self.cells]

    @property
    def band(self) -> tuple[float, float]:
        """The range of the published figures, widened by the margin."""
        return min(self.published) / COUNT_MARGIN, max(self.published) * COUNT_MARGIN

    @property
    def cost(self) -> Estimate:
        """The geometric mean over the networks. Its interval holds however alike their samples are."""
        costs = [run.cost() for run in self.runs]
        lows, highs = zip(*(each.interval or () for each in costs), strict=True)
        return Estimate(geometric_mean(each.value for each in costs), (geometric_mean(lows), geometric_mean(highs)))

    @cached_property
    def verdict(self) -> Verdict:
        least, most = self.band
        strict = [run.cost(1 - FALSE_ALARM / self.compared) for run in self.runs]
        below = sum(each.is_below(least) for each in strict)
        above = sum(each.is_above(most) for each in strict)
        verdict = partial(Verdict, stand_in=any(run.has_stand_in for run in self.runs))
        if not below and not above:
            if self.cost.is_above(least) and self.cost.is_below(most):
                return verdict("agrees")
            hints = {"seems lower": self.cost.is_below(least), "seems higher": self.cost.is_above(most)}
            return verdict("cannot tell", tuple(hint for hint, applies in hints.items() if applies))
        if max(below, above) < len(self.runs):
            return verdict("cannot tell", ("depends on the network",))
        side = "lower" if below else "higher"
        # These are other architectures than the paper's, and any one of them may be unusual.
        if len(self.runs) == 1:
            return verdict("cannot tell", (f"{side} on the one network tried",))
        return verdict("differs", (side,))


def _setting(cell: Cell) -> tuple[str, ...]:
    return cell.dataset, cell.norm, cell.goal, cell.attack


def published_rows(table: str) -> list[list[Cell]]:
    return list(grouped((cell for cell in simulator_cells() if cell.table == table), _setting).values())


def replicated_rows(table: str, runs: list[Run]) -> list[Row]:
    """Those that were run, in the paper's order."""
    by_setting = grouped(runs, lambda run: _setting(run.cell))
    rows = [cells for cells in published_rows(table) if table in TABLES and _setting(cells[0]) in by_setting]
    return [Row(cells, by_setting[_setting(cells[0])], len(rows)) for cells in rows]


def replication_runs(records: list[Record]) -> list[Run]:
    """Of each cell, the largest usable record for which Bandits has one on the same images."""
    usable = sorted(filter(_is_usable, records), key=_merit, reverse=True)
    by_cell = grouped(usable, lambda record: record.experiment.cell)
    runs = []
    for cell in replication_cells():
        ours = by_cell.get(cell.name, [])
        if cell.attack == BASELINE:
            found = [Run(cell, record, None) for record in ours]
        else:
            theirs = by_cell.get(replace(cell, attack=BASELINE, simulator=None).name, [])
            found = [Run(cell, one, other) for one in ours for other in theirs if _sample(one) == _sample(other)]
        runs += found[:1]
    return runs


def _is_usable(record: Record) -> bool:
    successes = sum(outcome.success for outcome in record.outcomes)
    is_large = len(record.outcomes) >= MIN_IMAGES and successes >= MIN_SUCCESSES
    return is_large and record.experiment.protocol.budget == PUBLISHED_BUDGET and not rejected_in(record)


def _merit(record: Record) -> tuple[object, ...]:
    experiment = record.experiment
    return -len(stand_ins(experiment)), len(record.outcomes), -experiment.protocol.seed, record.recency


def _sample(record: Record) -> tuple[str, ...]:
    return tuple(each.checksum for role, each in record.experiment.ingredients.items() if role in ("target", "images"))
