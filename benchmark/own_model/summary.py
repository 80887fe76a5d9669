"""The figures that `querybench attack` returns, and the gate on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from querybench.benchmark.analysis.assessment import broken_by, broken_share
from querybench.benchmark.analysis.estimates import summarise
from querybench.benchmark.own_model.cost import Cost
from querybench.benchmark.records.format import Record
from querybench.methods.registry import get_attack
from querybench.models.errors import QuerybenchError

PARTIAL = (
    "The run reached --max-calls, so its figures are partial and show no robustness. Run the same command with a "
    "higher cap to go on."
)


@dataclass(frozen=True, kw_only=True)
class Summary:
    attack: str
    images: int
    success_rate: float  # per cent
    avg_queries: float | None  # this and the next three are over the successes
    median_queries: float | None
    avg_calls: float | None
    median_calls: float | None
    total_calls: int  # all that the model saw; the first attack has the screening, and the last the gate's calls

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


class Summaries(list[Summary]):
    """One for each named attack, and none after a dry run."""

    def __init__(self, records: Sequence[Record], result: str, cost: Cost | None = None) -> None:
        super().__init__(Summary.of(record) for record in records if not record.experiment.follows)
        for following in (record for record in records if record.experiment.follows):
            self[-1] = replace(self[-1], total_calls=self[-1].total_calls + (following.total_calls or 0))
        self.result, self.cost = result, cost  # The result is that of all attacks together, in a sentence.
        self.partial = any(record.is_partial for record in records)


class GateError(QuerybenchError):
    """The attacks ran and all is written, but the result must not pass."""

    def __init__(self, message: str, summaries: list[Summary]) -> None:
        super().__init__(message)
        self.summaries = summaries


def why_it_fails(records: list[Record], fail_above: float | None, notify: Callable[[str], None]) -> str | None:
    """Without a gate, only a claim that fails verification does."""
    for record in records:
        attack, idle = get_attack(record.experiment.attack), not any(o.success or o.steps > 1 for o in record.outcomes)
        # Only the attacks on scores are all meant to take many steps.
        if idle and attack.traits.access == "scores" and not record.is_partial:
            remark = f"{attack.name} never got past its first step, so its 0 % says nothing. Raise --max-queries."
            if fail_above is not None:
                return remark
            notify(remark)
    if fail_above is not None and (share := broken_share(records).value) > fail_above:
        names = ", ".join(dict.fromkeys(record.experiment.attack for record in records if broken_by([record])))
        return f"The model was fooled on {share:g} % of the images, more than {fail_above:g} % (by {names})."
    for record in records:
        if rejected := [outcome for outcome in record.outcomes if outcome.rejection]:
            return (
                f"{len(rejected):,} successes that {record.experiment.attack} claimed failed verification, and "
                f"count as failures. Image {rejected[0].file}: {rejected[0].rejection}. Either the attack has a "
                "fault, or the model's answers change from one time to the next."
            )
    return PARTIAL if fail_above is not None and any(record.is_partial for record in records) else None
