"""Two models on the same images, paired by image on whether it is right and unbroken."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from scipy import special

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.estimates import CONFIDENCE, Estimate
from querybench.benchmark.analysis.pairwise import paired_gain
from querybench.benchmark.records.format import FixedSet
from querybench.benchmark.records.latest import Thresholds

Word = Literal["better", "worse", "cannot tell"]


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

    @cached_property
    def robust(self) -> list[set[int]]:
        """The images that the old model keeps, and those that the new one does."""
        return [set(each.fixed_set.right) - each.broken for each in (self.old, self.new) if each.fixed_set]

    @property
    def gained(self) -> int:
        return len(self.robust[1] - self.robust[0])

    @property
    def lost(self) -> int:
        return len(self.robust[0] - self.robust[1])

    @property
    def difference(self) -> Estimate | None:
        """New less old, in points. Images that an unfinished run never reached would pass for robust."""
        if self.old.unfinished or self.new.unfinished:
            return None
        return paired_gain(self.gained, self.lost, self.fixed_set.images)

    @property
    def verdict(self) -> Word:
        """On the new model. The interval alone is too bold for a handful of images, so a sign test must agree."""
        chance = 2 * special.bdtr(min(self.gained, self.lost), self.gained + self.lost, 0.5)
        if not self.difference or chance > 1 - CONFIDENCE:
            return "cannot tell"
        return "better" if self.difference.is_above(0) else "worse" if self.difference.is_below(0) else "cannot tell"

    @property
    def is_no_worse(self) -> bool:
        """It must be shown: too few images are no way to pass."""
        if not self.difference or not self.difference.interval or self.verdict == "worse":
            return False
        return bool(self.difference.interval[0] >= -(self.margin or 0))
