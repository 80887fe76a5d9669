"""A record read against its cell."""

from dataclasses import dataclass

from querybench.benchmark.analysis.estimates import Figures, summarise
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.dast import DastCell
from querybench.benchmark.papers.verdicts import Verdict, give_dast_verdict, give_verdict
from querybench.benchmark.records.format import Outcome, Record


@dataclass(frozen=True)
class Result:
    cell: Cell
    record: Record
    figures: Figures
    verdict: Verdict

    @classmethod
    def of(cls, cell: Cell, record: Record) -> "Result":
        figures = summarise(record.outcomes)
        if isinstance(cell, DastCell):
            return cls(cell, record, figures, give_dast_verdict(record.experiment, figures, cell))
        return cls(cell, record, figures, give_verdict(record.experiment, figures, cell.published))

    @property
    def rejected(self) -> list[Outcome]:
        return [outcome for outcome in self.record.outcomes if outcome.rejection]
