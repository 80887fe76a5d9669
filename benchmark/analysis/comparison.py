"""Two models on the same images, paired by image on whether it is right and unbroken."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from scipy import special

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.estimates import CONFIDENCE, Estimate
from querybench.benchmark.analysis.pairwise import paired_gain
from querybench.benchmark.records.format import FixedSet
from querybench.benchmark.records.latest import Thresholds

Word = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Change:
    """In the images that a model gets right, from the old model to the new one."""

    old: set[int]
    new: set[int]
    images: int

    @property
    def gained(self) -> int:
        return len(self.new - self.old)

    @property
    def lost(self) -> int:
        return len(self.old - self.new)

    @property
    def difference(self) -> Estimate:
        """New less old, in points."""
        return paired_gain(self.gained, self.lost, self.images)

    @property
    def verdict(self) -> Word:
        """On the new model. The interval alone is too bold for a handful of images, so a sign test must agree."""
        chance = 2 * special.bdtr(min(self.gained, self.lost), self.gained + self.lost, 0.5)
        if chance > 1 - CONFIDENCE:
            return "cannot tell"
        return "better" if self.difference.is_above(0) else "worse" if self.difference.is_below(0) else "cannot tell"

    def is_no_worse(self, margin: float) -> bool:
        """It must be shown: too few images are no way to pass."""
        interval = self.difference.interval
        return bool(interval and interval[0] >= -margin and self.verdict != "worse")


@dataclass(frozen=True)
class Pairing:
    old: Assessment
    new: Assessment
    margin: float | None  # of the gate, in points
    thresholds: Thresholds  # of the other gate, on the new model alone

    @property
    def has_gate(self) -> bool:
        return self.margin is not None or self.thresholds.is_gate

    @property
    def fixed_set(self) -> FixedSet:
        assert self.new.fixed_set
        return self.new.fixed_set

    @property
    def robust(self) -> Change:
        return self._without(self.old.broken, self.new.broken)

    @property
    def black_box(self) -> Change:
        return self._without(self.old.black_box, self.new.black_box)

    @property
    def clean(self) -> Change:
        return self._without((), ())

    @property
    def difference(self) -> Estimate | None:
        """Of the robust accuracies. Images that an unfinished run never reached would pass for robust."""
        return None if self.old.unfinished or self.new.unfinished else self.robust.difference

    @property
    def is_uneven(self) -> bool:
        """Only one of the two faced a white-box attack."""
        return bool(self.difference) and (self.old.white_box is None) != (self.new.white_box is None)

    @property
    def verdict(self) -> Word:
        """A model must not win by giving no gradients, so then the black-box attacks have to agree."""
        verdict = self.robust.verdict
        escaped = self.new.white_box is None if verdict == "better" else self.old.white_box is None
        if not self.difference or (self.is_uneven and escaped and self.black_box.verdict != verdict):
            return "cannot tell"
        return verdict

    @property
    def gated(self) -> dict[str, Change]:
        """What must be no worse, by name."""
        changes = {"robust accuracy": self.robust, "clean accuracy": self.clean}
        return changes | ({"black-box accuracy": self.black_box} if self.is_uneven else {})

    def _without(self, old: Collection[int], new: Collection[int]) -> Change:
        assert self.old.fixed_set
        before = set(self.old.fixed_set.right).difference(old)
        after = set(self.fixed_set.right).difference(new)
        return Change(before, after, self.fixed_set.images)
