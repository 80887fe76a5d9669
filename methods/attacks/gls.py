"""Greedy local search: Narodytska and Kasiviswanathan, "Simple Black-Box Adversarial Perturbations for Deep Networks"
(2016), with the defaults that Foolbox had in 2019. DaST's Table 6 gives no settings, and its code imports that library.

Each round blows up candidate pixels one at a time, changes the five that score best, and takes their surroundings as
the next candidates. It has no radius of its own: given one, it gives up once it has left the ball.

The best pixels are those that leave the true class the *highest* probability, as from Foolbox 2.1 on. Earlier versions
took the lowest, with which the attack hardly ever succeeds.

Mended, it probes each pixel with the very change that it would make there, takes those that raise the loss most, and
goes back into the ball after each round.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from querybench.methods.attack import Batch, State, Traits
from querybench.methods.corrections import Correctable
from querybench.methods.geometry import per_image
from querybench.methods.registry import register_attack


@dataclass(kw_only=True)
class LocalSearchState(State):
    neighbourhood: Tensor  # a mask over the flat positions


@register_attack("gls")
@dataclass(frozen=True, kw_only=True)
class LocalSearch(Correctable[LocalSearchState]):
    traits: ClassVar[Traits] = Traits(norms=("l2",), goals=("untargeted",), bounded=False)

    candidates: int = 128
    probe_size: float = 10  # p
    changed: int = 5  # t
    growth: float = 1.5  # r
    reach: int = 5  # d: the next candidates lie this near a changed pixel
    max_rounds: int = 150
    highest: bool = True

    @property
    def probes(self) -> int:
        return self.candidates

    def start(self, batch: Batch) -> LocalSearchState:
        positions = batch.clean[0, 0].numel()
        first = self._sample(batch, batch.full(True, positions, dtype=torch.bool), max(self.changed, positions // 10))
        return LocalSearchState(
            current=batch.origin, neighbourhood=batch.full(False, positions, dtype=torch.bool).scatter(1, first, True)
        )

    def step(self, batch: Batch, state: LocalSearchState) -> Tensor:
        positions = self._sample(batch, state.neighbourhood, self.candidates)
        real = state.neighbourhood.gather(1, positions)
        grown = self.growth * (state.current - 0.5)
        wrapped = (grown - grown.sign() * (grown.abs() > 0.5) + 0.5).clamp(0, 1)
        tried = wrapped if self.mended else 0.5 + self.probe_size * (state.current - 0.5).sign()
        scores = self._probe(batch, state.current, tried, positions, real)
        best = (scores if self.highest else -scores).masked_fill(~real, -torch.inf).topk(self.changed).indices
        chosen = torch.zeros_like(state.neighbourhood).scatter(1, positions.gather(1, best), True)
        chosen = chosen.view(-1, 1, *state.current.shape[2:])

        paid_for = per_image(~batch.oracle.exhausted)
        state.current = wrapped.where(chosen & paid_for, state.current)
        if self.mended:
            state.current = batch.threat.project(state.current, batch.clean)
        state.neighbourhood = functional.max_pool2d(chosen.float(), 2 * self.reach + 1, 1, self.reach).flatten(1).bool()

        inside = (batch.threat.distance(state.current, batch.clean) <= batch.threat.epsilon) | self.mended
        found = batch.is_adversarial(batch.oracle.labels(state.current)) & inside
        batch.oracle.give_up(~found & (~inside | (batch.steps + 1 >= self.max_rounds)))
        return found

    def _sample(self, batch: Batch, allowed: Tensor, count: int) -> Tensor:
        """Random positions, with the allowed ones first."""
        lots = batch.noise.uniform()[:, 0].flatten(1).masked_fill(~allowed, -1)
        return lots.topk(min(count, self.candidates, allowed.shape[1])).indices

    def _probe(self, batch: Batch, images: Tensor, tried: Tensor, positions: Tensor, where: Tensor) -> Tensor:
        """The true class's probability, or if mended the loss, with `tried` at each of the `positions` in turn."""
        masks = functional.one_hot(positions, images[0, 0].numel()).bool().unflatten(2, (1, *images.shape[2:]))
        logits = batch.oracle.scores(tried[:, None].where(masks, images[:, None]), where=where).double()
        if self.mended:
            return self.loss(batch, logits)
        return logits.softmax(-1).take_along_dim(batch.classes[:, None, None], 2).squeeze(2)
