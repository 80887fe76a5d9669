"""HopSkipJump: Chen, Jordan and Wainwright, "HopSkipJumpAttack: A Query-Efficient Decision-Based Attack" (S&P 2020).

From a point on the decision boundary it estimates the boundary's normal by the labels of random probes, jumps along
it, and bisects back towards the image. A step is one such iteration, or one try at a first point.

Where this departs from the authors' code, which runs in float64 and counts nothing:
- Probes have a least length, and the bisection's tolerance follows it. The paper's are finer than float32 resolves.
- Noise that fails as a first point is followed by coarser noise. A network gives one class to nearly all fine noise,
  and the images of that class would never start. The first point is bisected once, not twice.
- The last estimate is cut to fit the budget, a jump is halved at most 25 times, and the closest point is kept.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, Traits
from querybench.methods.geometry import PIXELS, length, per_image, pixel_count, resampled
from querybench.methods.label_search import Search
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat

HALVINGS = 25  # of a jump or a bisection, at most; float32 has no more digits
RESERVE = 20  # queries that an estimate leaves for its jump and its bisection


@dataclass(kw_only=True)
class HopSkipJumpState(Search):
    boundary: Tensor  # the iterate, which can be further away than `current`
    probe_length: Tensor  # δ
    iteration: Tensor  # 0 until there is a first point
    tries: Tensor  # at a first point


@register_attack("hopskipjump")
@dataclass(frozen=True, kw_only=True)
class HopSkipJump(Attack[HopSkipJumpState]):
    traits: ClassVar[Traits] = Traits(access="labels", bounded=False, starts_adversarial=("targeted",))

    first_probes: int = 100  # Iteration i has √i times as many.
    most_probes: int = 10_000
    first_probe_length: float = 0.1
    least_probe: float = 1e-4  # as a root mean square over the pixels
    noise_tries: int = 10_000

    @classmethod
    def suited_to(cls, threat: Threat, shape: Sequence[int]) -> Self:
        """On a small image, more iterations of fewer probes get further."""
        return cls(first_probes=min(cls.first_probes, math.ceil(math.sqrt(math.prod(shape)) / 2)))

    @property
    def probes(self) -> int:
        return 25

    def start(self, batch: Batch) -> HopSkipJumpState:
        return HopSkipJumpState(
            current=batch.clean,
            distance=batch.full(torch.inf),
            boundary=batch.origin,
            probe_length=batch.full(0),
            iteration=batch.full(0, dtype=torch.long),
            tries=batch.full(0, dtype=torch.long),
        )

    def step(self, batch: Batch, state: HopSkipJumpState) -> Tensor:
        walking = state.iteration > 0
        landed = torch.zeros_like(walking)
        if not walking.all():
            landed |= self._try_first_point(batch, state, ~walking)
        if walking.any():
            landed |= self._jump(batch, state, self._normal(batch, state, walking), walking)
        if landed.any():
            self._bisect(batch, state, landed)
        state.iteration = state.iteration + (walking | landed)
        batch.oracle.give_up((state.iteration == 0) & (state.tries >= self.noise_tries))
        return state.claim(batch)

    def directions(self, batch: Batch, state: HopSkipJumpState, where: Tensor) -> Tensor:
        """`probes` directions for each image in `where`, of any length. A subclass may draw them from a prior."""
        if batch.threat.norm == "l2":
            return batch.noise.normal(self.probes, where=where)
        return batch.noise.uniform(self.probes, where=where).sub_(0.5)

    def _try_first_point(self, batch: Batch, state: HopSkipJumpState, where: Tensor) -> Tensor:
        """The origin, if that is not the clean image, and then noise whose grain doubles with each try."""
        drawing = where & ((state.tries > 0) | (state.boundary == batch.clean).all(PIXELS))
        noise = batch.noise.uniform(where=drawing)
        height, width = noise.shape[-2:]
        grain = state.tries[:, None] % max(height, width).bit_length()
        noise = resampled(noise, *(torch.arange(side, device=noise.device) >> grain for side in (height, width)))
        state.boundary, state.tries = noise.where(per_image(drawing), state.boundary), state.tries + where
        return state.ask(batch, state.boundary, where)

    def _normal(self, batch: Batch, state: HopSkipJumpState, where: Tensor) -> Tensor:
        count = (self.first_probes * state.iteration.double().sqrt()).long().clamp(max=self.most_probes)
        count = count.minimum(batch.oracle.remaining - RESERVE).clamp(min=1) * where
        probe_length = state.probe_length.masked_fill(state.iteration == 1, self.first_probe_length)[:, None]
        centre, places = state.boundary[:, None], torch.arange(self.probes, device=count.device)
        signed, plain, votes = torch.zeros_like(batch.clean), torch.zeros_like(batch.clean), batch.full(0)
        for first in range(0, int(count.max()), self.probes):
            asked = first + places < count[:, None]
            directions = self.directions(batch, state, asked[:, 0])
            scale = (probe_length / length(directions)).nan_to_num(0, 0) * asked
            points = directions.mul_(per_image(scale)).add_(centre).clamp_(0, 1)
            sides = (2.0 * batch.is_adversarial(batch.oracle.labels(points, where=asked)) - 1) * asked
            offsets = points - centre
            plain += offsets.sum(1)
            signed += offsets.mul_(per_image(sides)).sum(1)
            votes += sides.sum(1)
        baseline = (votes / count).masked_fill(votes.abs() == count, 0)
        return batch.threat.steepest(signed - per_image(baseline) * plain)

    def _jump(self, batch: Batch, state: HopSkipJumpState, normal: Tensor, where: Tensor) -> Tensor:
        """Move the iterate as far along `normal` as keeps it adversarial, and return where that worked."""
        reach = batch.threat.distance(state.boundary, batch.clean) / state.iteration.clamp(min=1).sqrt()
        jump, landed = per_image(reach) * normal, torch.zeros_like(where)
        for halvings in range(HALVINGS):
            point = state.boundary.add(jump, alpha=0.5**halvings).clamp_(0, 1)
            fooled = state.ask(batch, point, where & ~landed)
            state.boundary, landed = point.where(per_image(fooled), state.boundary), landed | fooled
            if landed.equal(where):
                break
        return landed

    def _bisect(self, batch: Batch, state: HopSkipJumpState, where: Tensor) -> None:
        """Shrink the ball around the image, with the iterate projected on it, for as long as that is adversarial."""
        threat, pixels, outer = batch.threat, pixel_count(batch.clean), state.boundary
        low, high = batch.full(0), threat.distance(outer, batch.clean)
        probe_length = (high / pixels).clamp(min=self.least_probe * math.sqrt(pixels))
        state.probe_length = probe_length.where(where, state.probe_length)
        # Any further from the boundary, and most probes would not cross it.
        tolerance = probe_length / (math.sqrt(pixels) if threat.norm == "l2" else pixels)
        for _ in range(HALVINGS):
            if not (where := where & (high - low > tolerance)).any():
                break
            middle = (low + high) / 2
            point = threat.project(outer, batch.clean, middle)
            fooled = state.ask(batch, point, where)
            state.boundary = point.where(per_image(fooled), state.boundary)
            low, high = low.where(fooled, middle), middle.where(fooled, high)
