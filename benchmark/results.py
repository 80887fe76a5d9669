"""A record read against its cell."""

from dataclasses import dataclass

from querybench.benchmark.cells import Cell
from querybench.benchmark.dast_cells import DastCell
from querybench.benchmark.estimates import Figures, summarise
from querybench.benchmark.records import Outcome, Record
from querybench.benchmark.verdicts import Verdict, give_dast_verdict, give_verdict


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
