"""The four attacks that DaST (Zhou et al., CVPR 2020) crafts on a substitute, as its authors ran them with AdverTorch.

Each makes one image from the substitute's gradients and asks the target once. `methods/training/dast.py` trains the
substitute. The last iterate is used, with no early stop.

The MNIST settings are the released ones. Those for CIFAR-10 were never published, and are fitted to the published
distances alone (`docs/dast.md`). Other datasets get the MNIST settings.

Mended, PGD has enough steps to cross the ball, and C&W's rate follows the radius, all of which its result uses.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from querybench.methods.attack import GRADIENT_PROBES, Batch, State, Traits
from querybench.methods.corrections import Correctable
from querybench.methods.geometry import PIXELS, from_tanh_space, per_image, to_tanh_space, unit
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat
from querybench.methods.white_box import pgd_iterates

UNBOUNDED_WEIGHT = 1e10


@dataclass(frozen=True, kw_only=True)
class Transfer(Correctable[State]):
    traits: ClassVar[Traits] = Traits(norms=("linf",), access="labels", networks=("substitute",))

    @property
    def probes(self) -> int:
        return GRADIENT_PROBES

    @abstractmethod
    def craft(self, batch: Batch) -> Tensor: ...

    def attempts(self, batch: Batch) -> list[Tensor]:
        return [self.craft(batch)]

    def start(self, batch: Batch) -> State:
        return State(current=batch.origin)

    def step(self, batch: Batch, state: State) -> Tensor:
        fooled = batch.full(False, dtype=torch.bool)
        for attempt in self.attempts(batch):
            state.current = state.current.where(per_image(fooled), attempt)
            fooled = fooled | batch.is_adversarial(batch.oracle.labels(attempt, where=~fooled))
        batch.oracle.give_up(~fooled)
        return fooled


@register_attack("bim")
@dataclass(frozen=True, kw_only=True)
class BIM(Transfer):
    """Kurakin, Goodfellow and Bengio (2017)."""

    steps: int = 120
    step_share: float = 0.08  # of ε

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls(steps=11) if dataset == "cifar10" else cls()

    def first_iterate(self, batch: Batch) -> Tensor:
        return batch.clean

    def craft(self, batch: Batch) -> Tensor:
        current = self.first_iterate(batch)
        for iterate in pgd_iterates(
            batch.networks[self.traits.networks[0]],
            batch.threat,
            batch.clean,
            batch.classes,
            start=current,
            steps=self.steps,
            step_size=self.step_share * batch.threat.epsilon,
            loss=lambda logits, _: self.loss(batch, logits),
        ):
            current = iterate
        return current


@register_attack("dast")
class DaST(BIM):
    """BIM on a substitute that DaST took from the very target, where `bim` crafts on whatever it is given."""

    traits: ClassVar[Traits] = Traits(norms=("linf",), access="labels", networks=("dast_substitute",))


@register_attack("fgsm")
@dataclass(frozen=True, kw_only=True)
class FGSM(BIM):
    """Goodfellow, Shlens and Szegedy (2015)."""

    steps: int = 1
    step_share: float = 1

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls()


@register_attack("pgd")
@dataclass(frozen=True, kw_only=True)
class PGD(BIM):
    """Madry et al. (2018). With so few steps as published it does not get far from its random start."""

    step_share: float = 0.12

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        untargeted, targeted = (5, 7) if dataset == "cifar10" else (6, 11)
        return cls(steps=targeted if threat.targeted else untargeted)

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        return {"steps": 20, "step_share": 0.25}

    def attempts(self, batch: Batch) -> list[Tensor]:
        """Many steps can overfit the substitute. Mended, an image that fails gets a second query, for FGSM's step."""
        return [self.craft(batch), *(FGSM(mended=True).attempts(batch) if self.mended else [])]

    def first_iterate(self, batch: Batch) -> Tensor:
        return (batch.clean + batch.threat.epsilon * (2 * batch.noise.uniform() - 1)).clamp(0, 1)


@register_attack("cw")
@dataclass(frozen=True, kw_only=True)
class CarliniWagner(Transfer):
    """Carlini and Wagner's ℓ₂ attack (2017): the closest iterate that fooled the substitute, or the clean image."""

    traits: ClassVar[Traits] = Traits(norms=("l2",), access="labels", bounded=False, networks=("substitute",))

    rate: float = 0.45
    steps: int = 12  # at most, in a round
    rounds: int = 10
    first_weight: float = 1e-3  # c

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls(rate=0.07 if threat.targeted else 0.035) if dataset == "cifar10" else cls()

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        return {} if math.isinf(threat.epsilon) else {"rate": threat.epsilon / math.sqrt(math.prod(shape))}

    def craft(self, batch: Batch) -> Tensor:
        best, closest = batch.clean.clone(), batch.full(torch.inf)
        weight, low, high = batch.full(self.first_weight), batch.full(0), batch.full(UNBOUNDED_WEIGHT)
        for rounds_left in range(self.rounds, 0, -1):
            fooled = self._descend(batch, high if rounds_left == 1 else weight, best, closest)
            low, high = low.where(fooled, weight), weight.where(fooled, high)
            weight = torch.where(high < UNBOUNDED_WEIGHT, (low + high) / 2, 10 * weight)
        if self.mended and math.isfinite(batch.threat.epsilon):
            # A point on the substitute's own boundary seldom transfers.
            best = batch.clean + batch.threat.epsilon * unit(best - batch.clean)
        return batch.threat.project(best, batch.clean)

    def _descend(self, batch: Batch, weight: Tensor, best: Tensor, closest: Tensor) -> Tensor:
        """One round, which updates `best` and `closest`. An image leaves it once its loss fails to fall."""
        unbounded = to_tanh_space(batch.clean).float()
        change = torch.zeros_like(batch.clean, requires_grad=True)
        optimiser = torch.optim.Adam([change], self.rate)
        ever_fooled, previous = batch.full(False, dtype=torch.bool), batch.full(torch.inf)
        rows = torch.arange(len(change), device=change.device)
        for _ in range(self.steps):
            with torch.enable_grad():
                images = from_tanh_space(unbounded[rows] + change[rows])
                logits, classes = batch.networks[self.traits.networks[0]](images), batch.classes[rows]
                squared = (images - batch.clean[rows]).square().sum(PIXELS)
                losses = squared + weight[rows] * (-batch.threat.margin(logits, classes)).clamp(min=0)
                (change.grad,) = torch.autograd.grad(losses.sum(), change)
            optimiser.step()

            falling = losses < previous[rows] * (1 - 1e-6)
            fooled = falling & batch.threat.is_adversarial(logits.argmax(-1), classes)
            closer = fooled & (squared < closest[rows])
            best[rows] = images.where(per_image(closer), best[rows])
            closest[rows] = squared.where(closer, closest[rows])
            ever_fooled[rows] |= fooled
            previous[rows] = losses
            if not len(rows := rows[falling]):
                break
        return ever_fooled
