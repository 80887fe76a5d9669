"""A record read against its cell."""

from collections.abc import Callable
from dataclasses import dataclass

from querybench.benchmark.analysis.estimates import Figures, rejected_in, summarise
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.verdicts import Verdict, give_verdict, verdict_at_median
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
