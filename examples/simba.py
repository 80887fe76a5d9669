"""SimBA (Guo et al., 2019) in the pixel basis, as a third party would write it.

querybench check examples/simba.py:SimBA
querybench attack --model wrn10_cifar10.bundled --data cifar10 --images 10 --norm l2 --attack examples/simba.py:SimBA
"""

from dataclasses import dataclass

import torch

from querybench.methods.attack import Attack, Batch, State


@dataclass(kw_only=True)
class SimBAState(State):
    margin: torch.Tensor  # at `current`


@dataclass(frozen=True, kw_only=True)
class SimBA(Attack[SimBAState]):
    step_size: float = 0.2

    def start(self, batch: Batch) -> SimBAState:
        return SimBAState(current=batch.origin, margin=batch.full(-torch.inf))

    def step(self, batch: Batch, state: SimBAState) -> torch.Tensor:
        lots = batch.noise.uniform()
        pixel = lots == lots.amax((1, 2, 3), keepdim=True)
        trying, found = batch.full(True, dtype=torch.bool), batch.full(False, dtype=torch.bool)
        for sign in (1, -1):
            candidate = batch.threat.project(state.current + sign * self.step_size * pixel, batch.clean)
            margin = batch.threat.margin(batch.oracle.scores(candidate, where=trying), batch.classes)
            better = trying & (margin > state.margin)
            state.current = torch.where(better[:, None, None, None], candidate, state.current)
            state.margin = torch.where(better, margin, state.margin)
            trying, found = trying & ~better, found | (better & (margin > 0))
        return found
