"""ADBA: Wang et al., "ADBA: Approximation Decision Boundary Approach for Black-Box Adversarial Attacks" (AAAI 2025).

Like RayS it flips ever smaller blocks of signs, but two at a time, and it locates neither's boundary: it looks only for
a radius at which one of the two fools the target and the other does not. A step asks about both at one radius.

The authors' code has no rule for when every block is a single sign. This then begins again with the image's halves.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, Traits
from querybench.methods.geometry import per_image, pixel_count
from querybench.methods.label_search import Search
from querybench.methods.registry import register_attack
from querybench.methods.signs import along, flipped

ROUNDS = 8  # of one comparison, at most
PATIENT_ROUNDS = 5  # From this one on, a narrow interval ends it.


@dataclass(kw_only=True)
class ADBAState(Search):
    signs: Tensor  # each 1 or -1; a caller may replace the first ones
    radius: Tensor  # R
    pair: Tensor  # how many comparisons have ended
    node: Tensor  # 0 for the trial at R, 1 for the first round, then 2n if both fooled the target and 2n + 1 if neither


@register_attack("adba")
@dataclass(frozen=True, kw_only=True)
class ADBA(Attack[ADBAState]):
    traits: ClassVar[Traits] = Traits(norms=("linf",), goals=("untargeted",), access="labels", bounded=False)

    median: bool = True  # ADBA-md, which cuts an interval at the median of a fitted density and not in the middle
    tolerance: float = 0.0002

    def start(self, batch: Batch) -> ADBAState:
        return ADBAState(
            current=batch.clean,
            distance=batch.full(torch.inf),
            signs=torch.ones_like(batch.clean),
            radius=batch.full(1, dtype=torch.float64),
            pair=batch.full(0, dtype=torch.long),
            node=batch.full(0, dtype=torch.long),
        )

    def step(self, batch: Batch, state: ADBAState) -> Tensor:
        splits, rounds = _splits(pixel_count(batch.clean), state.node.device), _rounds(self.median, state.node.device)
        first, middle, end = splits[state.pair % len(splits)].unbind(1)
        left, right = flipped(state.signs, first, middle), flipped(state.signs, middle, end)
        radius = state.radius * rounds[state.node, 1]
        left_fooled, right_fooled = (state.ask(batch, along(batch.clean, signs, radius)) for signs in (left, right))

        won, opening = left_fooled ^ right_fooled, state.node == 0
        node = (2 * state.node + ~left_fooled).masked_fill(opening, 1)
        low, _, high = (state.radius[:, None] * rounds[node]).unbind(1)
        tied = (node >= 2**ROUNDS) | ((node >= 2**PATIENT_ROUNDS) & (high - low <= self.tolerance))
        if (changed := won | tied).any():
            state.signs = right.where(per_image(won & right_fooled), left).where(per_image(changed), state.signs)
            state.radius = radius.where(won, high.where(tied, state.radius))
        ended = changed | (opening & ~left_fooled)
        state.pair, state.node = state.pair + ended, node.masked_fill(ended, 0)
        return state.claim(batch)


@cache
def _splits(pixels: int, device: torch.device) -> Tensor:
    """The paper's queue, which is the same for every image: where each pair of blocks begins, meets and ends."""
    levels, ranges = [], torch.tensor([[0, pixels]])
    while len(ranges):
        first, end = ranges.unbind(1)
        levels.append(torch.stack([first, (first + end + 1) // 2, end], 1))
        ranges = levels[-1][:, [0, 1, 1, 2]].view(-1, 2)
        ranges = ranges[ranges[:, 1] - ranges[:, 0] > 1]
    return torch.cat(levels).to(device)


@cache
def _rounds(median: bool, device: torch.device) -> Tensor:
    """For each node, as shares of R: the interval's lower end, the radius to try, and its upper end."""
    rows, intervals = [(0.0, 1.0, 1.0)], [(0.0, 1.0)]
    while len(rows) < 2 ** (ROUNDS + 1):
        low, high = intervals[len(rows) - 1]
        cut = 1 - _median(1 - high, 1 - low) if median else (low + high) / 2
        rows.append((low, cut, high))
        intervals += [(low, cut), (cut, high)]
    return torch.tensor(rows, dtype=torch.float64, device=device)


def _median(least: float, most: float) -> float:
    """Of the share by which the better flip lowers the radius, under the density that the authors fitted."""

    def mass(share: float) -> float:
        return float(0.167556 * share - 0.0313329 / 2.06597 / (share + 0.134039) ** 2.06597)

    half, middle = (mass(least) + mass(most)) / 2, 0.0  # As in their code, a narrow interval gets the whole radius.
    while most - least > 1 / 600:
        middle = (least + most) / 2
        least, most = (middle, most) if mass(middle) < half else (least, middle)
    return middle
