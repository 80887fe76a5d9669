"""The figures that `querybench attack` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import JsonValue

from querybench.benchmark.analysis.estimates import summarise
from querybench.benchmark.assess.cost import Cost
from querybench.benchmark.records.format import Record


@dataclass(frozen=True, kw_only=True)
class Summary:
    attack: str
    images: int
    success_rate: float  # per cent
    avg_queries: float | None  # this and the next three are over the successes
    median_queries: float | None
    avg_calls: float | None
    median_calls: float | None
    total_calls: int  # all that the model saw; the first attack has the selection, and the last the gate's calls

    @classmethod
    def of(cls, record: Record) -> "Summary":
        figures = summarise(record.outcomes)
        return cls(
            attack=record.experiment.attack,
            images=figures.images,
            success_rate=figures.success_rate.value,
            avg_queries=figures.mean_queries.value if figures.mean_queries else None,
            median_queries=figures.median_queries.value if figures.median_queries else None,
            avg_calls=figures.mean_calls,
            median_calls=figures.median_calls,
            total_calls=record.total_calls or 0,
        )


@dataclass(frozen=True, kw_only=True)
class SweptSummary(Summary):
    seed: int
    epsilon: float | None
    settings: dict[str, JsonValue]

    @classmethod
    def of(cls, record: Record) -> "SweptSummary":
        run = record.experiment
        return cls(**vars(Summary.of(record)), seed=run.protocol.seed, epsilon=run.epsilon, settings=run.settings)


class Summaries(list[Summary]):
    """One for each named attack, and none after a dry run."""

    kind: type[Summary] = Summary

    def __init__(self, records: Sequence[Record], result: str, cost: Cost | None = None) -> None:
        for record in records:
            if record.experiment.follows:
                self[-1] = replace(self[-1], total_calls=self[-1].total_calls + (record.total_calls or 0))
            else:
                self.append(self.kind.of(record))
        self.result, self.cost = result, cost  # The result is that of all attacks together, in a sentence.
        self.partial = any(record.is_partial for record in records)


class SweptSummaries(Summaries):
    """One for each attack, seed, radius and combination of settings."""

    kind = SweptSummary

    def __init__(self, records: Sequence[Record]) -> None:
        from querybench.benchmark.reports.assessment.sweep import Sweep  # A single attack need not wait for it.

        self.table = Sweep([record for record in records if not record.experiment.follows]).table
        super().__init__(records, self.table.note)
