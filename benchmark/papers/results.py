"""A record read against its cell."""

from dataclasses import dataclass

from querybench.benchmark.analysis.estimates import Figures, rejected_in, summarise
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.verdicts import Verdict, give_verdict
from querybench.benchmark.records.format import Outcome, Record
from querybench.models.training.history import History


@dataclass(frozen=True)
class Result:
    cell: Cell
    record: Record
    figures: Figures
    verdict: Verdict

    @classmethod
    def of(cls, cell: Cell, record: Record) -> "Result":
        figures = summarise(record.outcomes)
        return cls(cell, record, figures, give_verdict(cell, record.experiment, figures))

    @property
    def is_judged(self) -> bool:
        """Whether it was compared with the paper's figures, to a verdict."""
        return self.verdict.word != "no verdict" and bool(self.verdict.comparisons)

    @property
    def history(self) -> History | None:
        """Of its substitute's training, if it has a stolen one."""
        substitute = self.record.experiment.ingredients.get("substitute")
        return substitute.history if substitute else None

    @property
    def rejected(self) -> list[Outcome]:
        return rejected_in(self.record)
