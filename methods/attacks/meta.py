"""Meta Attack: Du et al., "Query-efficient Meta Attack to Deep Neural Networks" (ICLR 2020), as the Simulator Attack's
authors ran it.

A meta-trained auto-encoder predicts the gradient, and the pixels with the largest predictions move. Every m-th step
their true gradient is measured, and the image's own copy of the auto-encoder is fine-tuned on it.

Where their released code departs from the papers:
- 125 pixels move in a step. The main text says 128.
- The differences are one-sided, and the "Adam" on the pixels has both β at 0, so it takes sign steps.
- In ℓ₂ nothing is projected: an adversarial image outside the ball is simply not a success.
- A success is noticed at the start of a step, and the rest of that step is charged all the same. Under strict
  counting it is left out.

Mended, it projects in ℓ₂ as it does in ℓ∞, with no tanh, and probes a bright pixel downwards.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from querybench.methods.attack import Batch, State, Traits
from querybench.methods.copies import Copies, Rows
from querybench.methods.corrections import Correctable
from querybench.methods.geometry import from_tanh_space, standardised, to_tanh_space
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat


@dataclass(kw_only=True)
class MetaState(State):
    in_place: ClassVar = ("weights",)

    change: Tensor  # w, which is one step ahead of `current`; in ℓ₂ it is added in tanh space
    weights: Tensor
    chosen: Tensor  # the flat indices of the pixels that moved last


def shortfall(threat: Threat, logits: Tensor, classes: Tensor) -> Tensor:
    """The loss J, which is zero once the goal is met."""
    return (-threat.margin(logits.log_softmax(-1), classes)).clamp(min=0) / 2


@register_attack("meta")
@dataclass(frozen=True, kw_only=True)
class MetaAttack(Correctable[MetaState]):
    traits: ClassVar[Traits] = Traits(networks=("autoencoder",))

    interval: int = 5  # m
    pixels: int = 125
    step_size: float = 0.01
    probe_size: float = 1e-4
    tuning_steps: int = 20
    tuning_rate: float = 0.01
    max_steps: int = 1_000

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls(interval=3 if threat.targeted or dataset == "tinyimagenet" else 5)

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        return {"step_size": threat.epsilon * (0.25 / math.sqrt(cls.pixels) if threat.norm == "l2" else 1)}

    @property
    def probes(self) -> int:
        return self.pixels

    @property
    def period(self) -> int:
        return self.interval

    def capacity(self, networks: Mapping[str, nn.Module]) -> int:
        return Copies.of(networks["autoencoder"]).capacity

    def start(self, batch: Batch) -> MetaState:
        return MetaState(
            current=batch.origin,
            change=torch.zeros_like(batch.clean),
            weights=Copies.of(batch.networks["autoencoder"]).fresh(len(batch.clean)),
            chosen=batch.full(0, min(self.pixels, batch.clean[0].numel()), dtype=torch.long),
        )

    def step(self, batch: Batch, state: MetaState) -> Tensor:
        copies, number = Copies.of(batch.networks["autoencoder"]), batch.steps + 1
        state.current = self._image(batch, state.change)
        logits = batch.oracle.scores(state.current)
        inside = batch.threat.distance(state.current, batch.clean) <= batch.threat.epsilon
        found = batch.is_adversarial(logits.argmax(-1)) & (inside | self._projects(batch))

        due = (number % self.interval == 0) & ~(found & (batch.oracle.counting == "strict"))
        measured = self._measure(batch, state, logits, due) if due.any() else torch.zeros_like(state.change.flatten(1))

        def loss_of(outputs: Tensor, rows: Rows) -> Tensor:
            return (outputs.flatten(1) - measured[rows]).gather(1, state.chosen[rows]).square().mean(1)

        tuning_steps = self.tuning_steps * (due & ~found & ~batch.oracle.exhausted)
        copies.fine_tune(state.weights, state.current[:, None], loss_of, tuning_steps, self.tuning_rate)
        predicted = copies.predict(state.weights, state.current[:, None], torch.ones_like(due)).flatten(1)
        state.chosen = predicted.abs().topk(state.chosen.shape[1]).indices
        gradient = torch.where(due[:, None], measured, predicted).gather(1, state.chosen)
        moves = -self.step_size * gradient / (gradient.abs() + 1e-8)
        state.change = state.change.flatten(1).scatter_add(1, state.chosen, moves).view_as(state.change)
        if self._projects(batch):
            state.change = batch.threat.project(batch.clean + state.change, batch.clean) - batch.clean

        batch.oracle.give_up((number >= self.max_steps) & ~found)
        return found

    def _projects(self, batch: Batch) -> bool:
        return self.mended or batch.threat.norm == "linf"

    def _image(self, batch: Batch, change: Tensor) -> Tensor:
        if self._projects(batch):
            return (batch.clean + change).clamp(0, 1)
        return from_tanh_space(to_tanh_space(batch.clean) + change).float()

    def _measure(self, batch: Batch, state: MetaState, logits: Tensor, where: Tensor) -> Tensor:
        """The flat gradient of the loss on the chosen pixels, zero elsewhere, over its standard deviation."""
        flat = state.current.flatten(1)
        probes = flat[:, None].repeat(1, state.chosen.shape[1], 1)
        values = flat.gather(1, state.chosen)
        sides = torch.where((values > 0.5) & self.mended, -1, 1)
        probes.scatter_(2, state.chosen[..., None], (values + sides * self.probe_size)[..., None])
        answers = batch.oracle.scores(probes.unflatten(2, state.current.shape[1:]), where=where)
        changes = sides * (
            shortfall(batch.threat, answers, batch.classes) - shortfall(batch.threat, logits, batch.classes)[:, None]
        )
        return standardised(torch.zeros_like(flat).scatter_(1, state.chosen, changes).view_as(state.current)).flatten(1)
