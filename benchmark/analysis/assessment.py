"""What several attacks together say of one model."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from querybench.benchmark.analysis.distances import checkpoints, median_distance
from querybench.benchmark.analysis.estimates import Estimate, success_rate
from querybench.benchmark.analysis.pairwise import costs
from querybench.benchmark.records.format import Experiment, FixedSet, Record


def attacked_by(records: Iterable[Record]) -> set[int]:
    return {outcome.image for record in records for outcome in record.outcomes}


def broken_by(records: Iterable[Record]) -> dict[int, int]:
    """The images that any of them broke, each with the least that this took of the budget."""
    least: dict[int, int] = {}
    for record in records:
        spent = costs(record)
        for image in (outcome.image for outcome in record.outcomes if outcome.success):
            least[image] = min(spent[image], least.get(image, spent[image]))
    return least


def broken_share(records: Sequence[Record]) -> Estimate:
    """Of the attacked images, in per cent. The gate is on this."""
    return success_rate(len(broken_by(records)), len(attacked_by(records)))


@dataclass(frozen=True)
class Assessment:
    """Accuracies are in per cent, and None where no figure may stand for the model's."""

    records: Sequence[Record]  # on the same model, images, threat and budget; the latest is last
    unfinished: bool

    @classmethod
    def of_command(cls, records: Sequence[Record]) -> "Assessment":
        return cls(records, any(record.is_partial for record in records))

    @property
    def experiment(self) -> Experiment:
        return self.records[-1].experiment

    @cached_property
    def broken(self) -> dict[int, int]:
        return broken_by(self.records)

    @cached_property
    def attacked(self) -> set[int]:
        return attacked_by(self.records)

    @property
    def fixed_set(self) -> FixedSet | None:
        return next((record.fixed_set for record in reversed(self.records) if record.fixed_set), None)

    @property
    def white_box(self) -> set[int] | None:
        runs = [record.white_box for record in self.records if record.white_box is not None]
        return set[int]().union(*runs) if runs and self.experiment.epsilon is not None else None

    @property
    def clean_accuracy(self) -> Estimate | None:
        return self._accuracy_without(())

    def robust_accuracy(self, budget: int | None = None) -> Estimate | None:
        if self.unfinished or self.experiment.epsilon is None:
            return None
        return self._accuracy_without({image for image, cost in self.broken.items() if not budget or cost <= budget})

    @property
    def budgets(self) -> list[int]:
        """The powers of ten below the budget, and the budget."""
        budget = self.experiment.protocol.budget
        return [*(10**power for power in range(1, len(str(budget - 1)))), budget]

    @property
    def distances(self) -> dict[int, Estimate]:
        """The median after so many calls. Only a finished run with no radius has any."""
        if self.experiment.epsilon is not None or self.unfinished:
            return {}
        return {calls: median_distance(self.records, calls) for calls in checkpoints(self.experiment.protocol.budget)}

    @property
    def white_box_accuracy(self) -> Estimate | None:
        return None if self.white_box is None else self._accuracy_without(self.white_box)

    def _accuracy_without(self, broken: Collection[int]) -> Estimate | None:
        if not (fixed := self.fixed_set) or not fixed.labelled or fixed.is_bundled_sample:
            return None
        return success_rate(sum(image not in broken for image in fixed.right), fixed.images)
