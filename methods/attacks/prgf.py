"""P-RGF: Cheng et al., "Improving Black-box Adversarial Attacks with a Transfer-based Prior" (NeurIPS 2019), as the
Simulator Attack's authors ran it.

RGF, with its directions biased towards the gradient of a surrogate network. The bias λ follows from α, the estimated
cosine between that prior and the target's gradient. A good enough prior is followed with no random probes at all.

Where their released code departs from the paper, besides what `rgf` lists:
- Only biased sampling is used: there is no gradient averaging and no data-dependent prior.
- The gradient's length is estimated afresh only in the fourth step and in every tenth.
- Each direction loses cos(n, v)·v and not its exact projection on the prior v. The two nearly coincide.

Mended, it has the paper's data-dependent prior on large images, and α and λ are taken within the space of the tiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import GRADIENT_PROBES, Batch, Traits
from querybench.methods.attacks.rgf import RGF, RGFState
from querybench.methods.geometry import PIXELS, length, peaked, per_image, unit, unit_rms
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat


def optimal_bias(cosine: Tensor, pixels: int, directions: int) -> Tensor:
    """The λ that minimises the expected error of the estimate."""
    squared = cosine.double() ** 2
    scale = pixels + 2 * directions - 2
    bias = (1 - squared) * (1 - squared * scale) / (squared**2 * pixels * scale - 2 * squared * pixels * directions + 1)
    bias = bias.where(squared * scale > 1, 0)
    return bias.where(squared * scale < 2 * directions - 1, 1).clamp(0, 1).float()


@register_attack("prgf")
@dataclass(frozen=True, kw_only=True)
class PRGF(RGF):
    traits: ClassVar[Traits] = Traits(goals=("untargeted",), networks=("surrogate",))

    length_probes: int = 10

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        """Fewer directions let it follow a weaker prior with no probes."""
        return super().suited_settings(threat, shape) | {"directions": 20}

    @property
    def probes(self) -> int:
        return max(self.directions, GRADIENT_PROBES)

    def estimate_gradient(self, batch: Batch, state: RGFState) -> Tensor:
        prior = unit_rms(self._surrogate_gradient(batch, state.current))
        cosine = self._estimate_cosine(batch, state, prior)
        prior = torch.where(per_image(cosine < 0), -prior, prior)
        bias = optimal_bias(cosine, self.dimensions(batch), self.directions)
        probing = bias < 1
        if not probing.any():
            return prior

        noise = self.random_directions(batch, self.directions, where=probing)
        overlap = (unit(noise) * unit(prior)[:, None]).sum(PIXELS)
        across = unit_rms(noise - per_image(overlap) * prior[:, None])
        directions = (per_image(bias.sqrt()) * prior)[:, None] + per_image((1 - bias[:, None]).sqrt()) * across
        return torch.where(per_image(probing), self.average_differences(batch, state, directions, probing), prior)

    def _surrogate_gradient(self, batch: Batch, images: Tensor) -> Tensor:
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            loss = self.loss(batch, batch.networks["surrogate"](images)).sum()
        return peaked(torch.autograd.grad(loss, images)[0].contiguous())

    def _estimate_cosine(self, batch: Batch, state: RGFState, prior: Tensor) -> Tensor:
        due = (batch.steps % 10 == 0) | (batch.steps == 3)
        directions = unit_rms(self.random_directions(batch, self.length_probes, where=due))
        slopes = self.loss_changes(batch, state, directions, state.sigma, due) / state.sigma[:, None]
        state.squared_slope = torch.where(due, slopes.square().mean(1), state.squared_slope)

        has_prior = length(prior) > 0
        change = self.reacting_changes(batch, state, prior[:, None], has_prior, growth=2).squeeze(1)
        return (change / (state.sigma * (self.dimensions(batch) * state.squared_slope).sqrt())).where(has_prior, 0)
