"""The Square Attack: Andriushchenko et al., "Square Attack: a query-efficient black-box adversarial attack via random
search" (ECCV 2020).

Each step changes the perturbation inside a random square, and keeps the change if the loss has fallen. The squares
shrink by a fixed schedule.

Where this departs from the authors' code:
- The schedule counts steps, as in AutoAttack, and is not stretched to the budget. The two agree at 10,000 queries, and
  this way a short run is the beginning of a long one.
- A square may touch the last row and column.
- In ℓ₂ each image has windows of its own.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, State
from querybench.methods.geometry import weight_of
from querybench.methods.registry import register_attack
from querybench.methods.squares import FIRST_AREA, first_point, next_lots, sides_at, unused_lots, with_a_square_changed
from querybench.methods.threat import Threat, cross_entropy


@dataclass(kw_only=True)
class SquareState(State):
    loss: Tensor  # at `current`; infinite until the first step has asked about it
    lots: Tensor


@register_attack("square")
@dataclass(frozen=True, kw_only=True)
class Square(Attack[SquareState]):
    first_area: float  # p₀, as a share of the image

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls(first_area=FIRST_AREA[threat.norm])

    def start(self, batch: Batch) -> SquareState:
        return SquareState(current=first_point(batch), loss=batch.full(torch.inf), lots=unused_lots(batch))

    def step(self, batch: Batch, state: SquareState) -> Tensor:
        lots, state.lots = next_lots(batch, state.lots)
        sides = sides_at(batch.steps, self.first_area, batch.threat.norm, batch.clean)
        proposal = with_a_square_changed(batch, state.current, batch.threat.epsilon, sides, lots)
        candidate = state.current.lerp(proposal, weight_of(batch.steps > 0))

        logits = batch.oracle.scores(candidate)
        threat, classes = batch.threat, batch.classes
        loss = cross_entropy(logits, classes) if threat.targeted else -threat.margin(logits, classes)
        found = batch.is_adversarial(logits.argmax(-1))
        better = ((loss < state.loss) | found) & ~batch.oracle.exhausted
        state.current = state.current.lerp(candidate, weight_of(better))
        state.loss = loss.where(better, state.loss)
        return found
