"""The figures that `querybench attack` returns, and the gate on them."""

from collections.abc import Callable
from dataclasses import dataclass

from querybench.benchmark.analysis.estimates import summarise
from querybench.benchmark.records.format import Record
from querybench.methods.registry import get_attack
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True, kw_only=True)
class Summary:
    attack: str
    images: int
    success_rate: float  # per cent
    avg_queries: float | None  # this and the next three are over the successes
    median_queries: float | None
    avg_calls: float | None
    median_calls: float | None
    total_calls: int  # all that the model saw; the first attack of a command has the screening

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


class GateError(QuerybenchError):
    """The attacks ran and all is written, but the result must not pass."""

    def __init__(self, message: str, summaries: list[Summary]) -> None:
        super().__init__(message)
        self.summaries = summaries


def check_gate(
    records: list[Record],
    summaries: list[Summary],
    fail_above: float | None,
    notify: Callable[[str], None],
) -> None:
    for record in records:
        attack = get_attack(record.experiment.attack)
        # Only the attacks on scores are all meant to take many steps.
        if attack.traits.access == "scores" and not any(each.success or each.steps > 1 for each in record.outcomes):
            idle = f"{attack.name} never got past its first step, so its 0 % says nothing. Raise --max-queries."
            if fail_above is not None:
                raise GateError(idle, summaries)
            notify(idle)
    worst = max(summaries, key=lambda summary: summary.success_rate)
    if fail_above is not None and worst.success_rate > fail_above:
        raise GateError(
            f"{worst.attack} fooled the model on {worst.success_rate:g} % of the images, more than {fail_above:g} %.",
            summaries,
        )
    for record in records:
        if rejected := [outcome for outcome in record.outcomes if outcome.rejection]:
            raise GateError(
                f"{len(rejected):,} successes that {record.experiment.attack} claimed failed verification, and "
                f"count as failures. Image {rejected[0].file}: {rejected[0].rejection}. Either the attack has a "
                "fault, or the model's answers change from one time to the next.",
                summaries,
            )
