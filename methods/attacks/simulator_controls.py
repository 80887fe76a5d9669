"""Controls that add the parts of the Simulator Attack to Bandits one at a time.

`bandits_unit` scales the logits, `simulator_schedule` also steps on between queries, and `simulator_frozen` also asks
a Simulator on those steps. `simulator` adds fine-tuning to that. Its module cites the paper.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import Batch, Traits
from querybench.methods.attacks.bandits import Bandits, BanditsState
from querybench.methods.geometry import unit_logits
from querybench.methods.registry import register_attack


@register_attack("bandits_unit")
@dataclass(frozen=True, kw_only=True)
class UnitBandits(Bandits):
    """Bandits on logits of length 1. The authors' code does this for the Simulator Attack, but not for its baseline."""

    def margins(self, batch: Batch, logits: Tensor) -> Tensor:
        return super().margins(batch, unit_logits(logits))


@register_attack("simulator_schedule")
@dataclass(frozen=True, kw_only=True)
class SimulatorSchedule(UnitBandits):
    """Queries only when the Simulator Attack does. In between, the image moves on along the unchanged prior."""

    warm_up: int = 10  # t
    interval: int = 5  # m
    max_steps: int = 10_000  # under paper counting

    @property
    def period(self) -> int:
        return self.interval

    def step(self, batch: Batch, state: BanditsState) -> Tensor:
        number = batch.steps + 1
        asks = (number <= self.warm_up) | ((number - self.warm_up) % self.interval == 0)
        exploration, probes = self.draw_probes(batch, state)
        if asking := int(asks.sum()):
            logits = batch.oracle.scores(probes, where=asks)
            self.learn(batch, state, probes, logits, asks & ~batch.oracle.exhausted)
        else:
            logits = batch.full(0, *probes.shape[1:2], batch.oracle.classes)
        if asking < len(asks):
            logits[~asks] = self.simulate(batch, state, probes, ~asks)
            # Fine-tuning can blow a Simulator up. That costs its image the simulated steps, and not the run.
            logits = logits.where(logits.isfinite().all((1, 2), keepdim=True), 0)
        self.move(batch, state, exploration, logits)

        last = (number >= self.max_steps) & (batch.oracle.counting == "paper")
        found = self.check(batch, state, (asks & self.suspects_success(batch, logits)) | last)
        batch.oracle.give_up(last & ~found)
        return found

    def learn(self, batch: Batch, state: BanditsState, probes: Tensor, logits: Tensor, where: Tensor) -> None:
        """Take note of the target's answers."""

    def simulate(self, batch: Batch, state: BanditsState, probes: Tensor, where: Tensor) -> Tensor:
        """Logits for the probes of the rows in `where`. Equal ones leave the prior as it is."""
        return torch.zeros((), device=probes.device)


@register_attack("simulator_frozen")
@dataclass(frozen=True, kw_only=True)
class FrozenSimulator(SimulatorSchedule):
    """What the authors' released code computes: it reads its fine-tuning rate from a file name, and gets 0."""

    traits: ClassVar[Traits] = Traits(networks=("simulator",), only_asks=True)

    def simulate(self, batch: Batch, state: BanditsState, probes: Tensor, where: Tensor) -> Tensor:
        logits: Tensor = batch.networks["simulator"](probes[where].flatten(0, 1))
        return logits.view(-1, probes.shape[1], logits.shape[-1])
