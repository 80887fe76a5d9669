"""Bandits: Ilyas, Engstrom and Madry, "Prior Convictions" (ICLR 2019), as the Simulator Attack's authors ran it.

A running estimate of the gradient, the prior, is corrected with two probes a step.

Where their released code departs from the papers:
- The loss is the logit margin, and the prior has the image's full resolution. The original has cross-entropy and tiles.
- The correction is along the exploration τu. Algorithm 2, line 18, of the Simulator Attack has u, 3.33 times as much.
- The iterate is classified after every step, and that check is not charged.

Mended, the prior of a large image has the original's tiles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from querybench.methods.attack import Batch, State
from querybench.methods.corrections import Correctable
from querybench.methods.geometry import per_image, pixel_count, unit
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat

PROBES = 2


@dataclass(kw_only=True)
class BanditsState(State):
    # In ℓ∞ the prior is the tanh of this sum, which is what the paper's exponentiated update comes to.
    corrections: Tensor


@register_attack("bandits")
@dataclass(frozen=True, kw_only=True)
class Bandits(Correctable[BanditsState]):
    step_size: float  # η
    prior_rate: float  # η_g
    probe_length: float  # δ
    exploration: float = 0.3  # τ

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        if threat.norm == "l2":
            return cls(step_size=0.1, prior_rate=0.1, probe_length=0.01)
        return cls(step_size=1 / 255, prior_rate=1.0, probe_length=0.1)

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        return {"step_size": 0.125 * threat.epsilon}

    @property
    def probes(self) -> int:
        return PROBES

    def start(self, batch: Batch) -> BanditsState:
        return BanditsState(current=batch.origin, corrections=torch.zeros_like(batch.clean))

    def step(self, batch: Batch, state: BanditsState) -> Tensor:
        exploration, probes = self.draw_probes(batch, state)
        logits = batch.oracle.scores(probes)
        self.move(batch, state, exploration, logits)
        return self.check(batch, state, self.suspects_success(batch, logits))

    def draw_probes(self, batch: Batch, state: BanditsState) -> tuple[Tensor, Tensor]:
        prior = state.corrections if batch.threat.norm == "l2" else state.corrections.tanh()
        exploration = self.random_directions(batch) * (self.exploration / math.sqrt(pixel_count(prior)))
        directions = unit(torch.stack([prior + exploration, prior - exploration], 1))
        return exploration, self.clipped(state.current[:, None] + self.probe_length * directions)

    def margins(self, batch: Batch, logits: Tensor) -> Tensor:
        return batch.threat.margin(logits, batch.classes)

    def move(self, batch: Batch, state: BanditsState, exploration: Tensor, logits: Tensor) -> None:
        ahead, behind = self.margins(batch, logits).unbind(1)
        slope = (ahead - behind) / (self.probe_length * self.exploration)
        state.corrections = state.corrections + self.prior_rate * per_image(slope) * exploration
        state.current = batch.advance(state.current, state.corrections, self.step_size)

    def suspects_success(self, batch: Batch, probe_logits: Tensor) -> Tensor:
        if batch.oracle.counting == "paper":  # Then every check is free.
            return batch.full(True, dtype=torch.bool)
        last_chance = batch.oracle.remaining <= PROBES
        return batch.is_adversarial(probe_logits.argmax(-1)).any(1) | last_chance

    def check(self, batch: Batch, state: BanditsState, worth_paying: Tensor) -> Tensor:
        if batch.oracle.counting == "paper":
            return batch.is_adversarial(batch.oracle.labels(state.current, free=True))
        if not worth_paying.any():
            return worth_paying
        return worth_paying & batch.is_adversarial(batch.oracle.labels(state.current, where=worth_paying, free=True))
