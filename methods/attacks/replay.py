"""Transfer from a substitute that replay took from the very target (`methods/training/replay.py`).

It crafts as the cascade does, with momentum and on shifted copies of the image, and asks the target once.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import Batch, Traits
from querybench.methods.attacks.transfer import Transfer
from querybench.methods.guidance import VIEW_LOTS, margin_weights, transferable_gradients
from querybench.methods.registry import register_attack


@register_attack("replay")
@dataclass(frozen=True, kw_only=True)
class Replay(Transfer):
    traits: ClassVar[Traits] = Traits(access="labels", networks=("replay_substitute",))

    steps: int = 30
    step_share: float = 0.2  # of ε
    momentum: float = 0.9

    def craft(self, batch: Batch) -> Tensor:
        substitutes, first = [batch.networks["replay_substitute"]], batch.full(0, dtype=torch.long)
        point, guide = batch.clean, torch.zeros_like(batch.clean)

        def aim(logits: Tensor, rows: Tensor) -> Tensor:
            return margin_weights(batch.threat, logits, batch.classes[rows])

        for views in batch.noise.lots(self.steps, VIEW_LOTS).unbind(1):
            guide = self.momentum * guide + transferable_gradients(substitutes, first, point, views, aim)
            point = batch.advance(point, guide, self.step_share * batch.threat.epsilon)
        return point
