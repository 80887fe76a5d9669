"""RayS: Chen and Gu, "RayS: A Ray Searching Method for Hard-label Adversarial Attack" (KDD 2020).

It looks for the signs along which the decision boundary is nearest in ℓ∞. It flips ever smaller blocks of them, asks
once whether the flip fools the target at the best radius so far, and only then bisects the radius. A step is one query.

Where this departs from the authors' code:
- It stops at the first point in the ball. Theirs finishes that bisection.
- Until some signs fool the target, theirs asks at the radii 1 to 10, which all clip to one image. This asks once.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, Traits
from querybench.methods.geometry import per_image, pixel_count
from querybench.methods.label_search import Search
from querybench.methods.registry import register_attack
from querybench.methods.signs import along, block_size, flipped


@dataclass(kw_only=True)
class RaySState(Search):
    signs: Tensor
    radius: Tensor  # R, at which `signs` fool the target
    level: Tensor  # h
    first: Tensor  # the position at which the block on trial begins
    # The ends of the bisection. `high` is infinite until the flip has fooled the target.
    low: Tensor
    high: Tensor


@register_attack("rays")
@dataclass(frozen=True, kw_only=True)
class RayS(Attack[RaySState]):
    traits: ClassVar[Traits] = Traits(norms=("linf",), goals=("untargeted",), access="labels", bounded=False)

    tolerance: float = 0.001  # of a bisection, in ℓ₂

    def start(self, batch: Batch) -> RaySState:
        return RaySState(
            current=batch.clean,
            distance=batch.full(torch.inf),
            signs=torch.ones_like(batch.clean),
            radius=batch.full(torch.inf, dtype=torch.float64),
            level=batch.full(0, dtype=torch.long),
            first=batch.full(0, dtype=torch.long),
            low=batch.full(0, dtype=torch.float64),
            high=batch.full(torch.inf, dtype=torch.float64),
        )

    def step(self, batch: Batch, state: RaySState) -> Tensor:
        pixels = pixel_count(batch.clean)
        block = block_size(pixels, state.level)
        end = state.first + block
        signs = flipped(state.signs, state.first, end)
        radius = ((state.low + state.high) / 2).where(state.high.isfinite(), state.radius.clamp(max=1))
        fooled = state.ask(batch, along(batch.clean, signs, radius))

        low, high = state.low.where(fooled, radius), radius.where(fooled, state.high)
        settled = high.isinf() | (high - low <= self.tolerance / math.sqrt(pixels))
        if (better := settled & (high < state.radius)).any():
            state.signs, state.radius = signs.where(per_image(better), state.signs), high.where(better, state.radius)
        state.low, state.high = low.masked_fill(settled, 0), high.masked_fill(settled, torch.inf)

        swept = settled & (end >= pixels)
        state.first = end.where(settled, state.first).masked_fill(swept, 0)
        state.level = state.level + (swept & (block > 1))
        return state.claim(batch)
