"""RGF: Nesterov and Spokoiny, "Random Gradient-Free Minimization of Convex Functions" (2017), as the Simulator
Attack's authors ran it.

The gradient of the cross-entropy is estimated from one-sided differences along random directions.

Where their released code departs from the papers:
- σ is a size for each pixel, not a variance.
- Where no probe changes the float32 loss, σ grows fivefold and the probes are repeated and charged again. Every second
  step, two more probes test whether σ can go back.
- The success check doubles as the next step's first query, so it is charged unless it succeeds.
- Their code gives every image the same random directions. Here each image has its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from querybench.methods.attack import Batch, State, Traits
from querybench.methods.corrections import Correctable
from querybench.methods.geometry import per_image, unit_rms
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON

# Against a target that never reacts, an unbounded σ would overflow before the budget ends.
MAX_SIGMA = 1e3


@dataclass(kw_only=True)
class RGFState(State):
    loss: Tensor  # at `current`
    sigma: Tensor
    squared_slope: Tensor  # P-RGF's estimate of the gradient's squared length


@register_attack("rgf")
@dataclass(frozen=True, kw_only=True)
class RGF(Correctable[RGFState]):
    traits: ClassVar[Traits] = Traits(goals=("untargeted",))

    step_size: float  # h
    directions: int = 50  # q
    sigma: float = 1e-4

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls(step_size=2.0 if threat.norm == "l2" else 0.005)

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        share = cls.as_published("", threat).step_size / PUBLISHED_EPSILON[threat.norm]
        return {"step_size": share * threat.epsilon}

    @property
    def probes(self) -> int:
        return self.directions

    def start(self, batch: Batch) -> RGFState:
        loss = self.loss(batch, batch.oracle.scores(batch.origin))
        return RGFState(current=batch.origin, loss=loss, sigma=batch.full(self.sigma), squared_slope=batch.full(0))

    def step(self, batch: Batch, state: RGFState) -> Tensor:
        batch.oracle.charge(where=batch.steps > 0)
        self._try_first_sigma(batch, state)
        state.current = batch.advance(state.current, self.estimate_gradient(batch, state), self.step_size)
        logits = batch.oracle.scores(state.current, free=True)
        state.loss = self.loss(batch, logits)
        return batch.is_adversarial(logits.argmax(-1))

    def estimate_gradient(self, batch: Batch, state: RGFState) -> Tensor:
        directions = unit_rms(self.random_directions(batch, self.directions))
        return self.average_differences(batch, state, directions, batch.full(True, dtype=torch.bool))

    def average_differences(self, batch: Batch, state: RGFState, directions: Tensor, where: Tensor) -> Tensor:
        changes = self.reacting_changes(batch, state, directions, where, growth=5)
        return (per_image(changes) * directions).mean(1)

    def reacting_changes(
        self, batch: Batch, state: RGFState, directions: Tensor, where: Tensor, *, growth: float
    ) -> Tensor:
        """The change of the loss along each direction, with σ grown until at least one is not zero."""
        changes = batch.full(0, directions.shape[1])
        while where.any():
            changes += self.loss_changes(batch, state, directions, state.sigma, where)
            where = where & (changes == 0).all(1) & ~batch.oracle.exhausted
            state.sigma = torch.where(where, (growth * state.sigma).clamp(max=MAX_SIGMA), state.sigma)
        return changes

    def loss_changes(self, batch: Batch, state: RGFState, directions: Tensor, sigma: Tensor, where: Tensor) -> Tensor:
        probes = self.clipped((per_image(sigma[:, None]) * directions).add_(state.current[:, None]))
        logits = batch.oracle.scores(probes, where=where)
        return (self.loss(batch, logits) - state.loss[:, None]).where(where[:, None], 0)

    def _try_first_sigma(self, batch: Batch, state: RGFState) -> None:
        first_sigma = batch.full(self.sigma)
        due = (state.sigma != first_sigma) & (batch.steps % 2 == 0)
        if not due.any():
            return
        directions = unit_rms(self.random_directions(batch, 2, where=due))
        changes = self.loss_changes(batch, state, directions, first_sigma, due)
        state.sigma = torch.where((changes != 0).all(1), first_sigma, state.sigma)
