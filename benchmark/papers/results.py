"""Records read against their cells: one by one, and a cell's together over all the networks that were tried."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from querybench.benchmark.analysis.estimates import Figures, rejected_in, summarise
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.verdicts import Verdict, give_verdict, over_networks, verdict_at_median
from querybench.benchmark.records.format import Experiment, Outcome, Record
from querybench.models.training.history import History

Test = Callable[[Cell, Experiment, Figures, int], Verdict]


@dataclass(frozen=True)
class Result:
    cell: Cell
    record: Record
    figures: Figures
    verdict: Verdict

    @classmethod
    def of(cls, cell: Cell, record: Record, compared: int = 1, test: Test | None = None) -> "Result":
        """`compared` is the number of cells of its table that get the same test."""
        figures = summarise(record.outcomes)
        test = test or (verdict_at_median if cell.to_median else give_verdict)
        return cls(cell, record, figures, test(cell, record.experiment, figures, compared))

    @property
    def is_judged(self) -> bool:
        return self.verdict.is_judged

    @property
    def history(self) -> History | None:
        """Of its substitute's training, if it has a stolen one."""
        substitute = self.record.experiment.ingredients.get("substitute")
        return substitute.history if substitute else None

    @property
    def rejected(self) -> list[Outcome]:
        return rejected_in(self.record)


@dataclass(frozen=True)
class Finding:
    """All that the records say of one of the paper's cells, by one test."""

    cell: Cell
    results: list[Result]  # one for each network

    @cached_property
    def verdict(self) -> Verdict:
        return over_networks([result.verdict for result in self.results])


def findings(pairs: Iterable[tuple[Cell, Record]], test: Test) -> list[Finding]:
    """For those cells of one table that the test can judge. Each network counts once, with its largest record."""
    judged = [(cell, record) for cell, record in pairs if Result.of(cell, record, test=test).is_judged]
    valid = [(cell, record) for cell, record in judged if not rejected_in(record)]
    by_cell = grouped(valid, lambda pair: replace(pair[0], backbone=None))
    found = []
    for papers_cell, tried in by_cell.items():
        tried.sort(key=lambda pair: _merit(pair[1]))
        largest = {_networks(record): (cell, record) for cell, record in tried}
        results = [Result.of(*largest[networks], len(by_cell), test) for networks in sorted(largest)]
        found.append(Finding(papers_cell, results))
    return found


def _networks(record: Record) -> tuple[tuple[str, str], ...]:
    used = record.experiment.ingredients
    return tuple((each.title, each.checksum) for role, each in used.items() if role not in ("images", "starts"))


def _merit(record: Record) -> tuple[object, ...]:
    return -record.experiment.grade.rank, len(record.outcomes), -record.experiment.protocol.seed, record.recency
