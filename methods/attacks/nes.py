"""NES: Ilyas et al., "Black-box Adversarial Attacks with Limited Queries and Information" (ICML 2018), as the
Simulator Attack's authors ran it.

The gradient of the cross-entropy is estimated from pairs of opposite Gaussian probes. Untargeted, the image climbs it.
Targeted, the attack sets out from an image of the wanted class and shrinks a ball around the clean image down to ε.

Where their released code departs from the papers:
- The estimate has a momentum of 0.9, and the step is halved whenever the loss has risen over five steps.
- Untargeted, a rising loss is progress, so the step shrinks exactly while the attack is doing well.
- Where float32 cross-entropy is zero at every probe, the image does not move, and nothing compensates.
- The untargeted success check was charged in some cells and free in the others.

Mended, it climbs from the clean image for either goal, as Ilyas et al. do when they have all the scores, and halves the
step when five steps have gained nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from querybench.methods.attack import Batch, State, Traits
from querybench.methods.corrections import Correctable
from querybench.methods.geometry import per_image
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat

ANNEALING_WINDOW = 5
NEGLIGIBLE_SHRINK = 2e-3


@dataclass(kw_only=True)
class NESState(State):
    gradient: Tensor
    recent_losses: Tensor  # oldest first; NaN until the window has filled
    step_size: Tensor
    radius: Tensor
    shrink: Tensor


@register_attack("nes")
@dataclass(frozen=True, kw_only=True)
class NES(Correctable[NESState]):
    traits: ClassVar[Traits] = Traits(starts_adversarial=("targeted",))

    max_step: float  # h_max
    min_step: float = 5e-5  # h_min
    probe_pairs: int = 25
    sigma: float = 1e-3
    momentum: float = 0.9
    free_check: bool = True  # untargeted only
    first_radius: float = 1.0  # ε₀; this and the next two are for the targeted attack
    first_shrink: float = 0.1  # δ_ε₀
    min_shrink: float = 0.01  # δ_εmin

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        match threat.goal, threat.norm:
            case "untargeted", "l2":
                return cls(max_step=2.0)
            case "untargeted", "linf":
                # On these two the published medians are multiples of 51: they come from code that charged the check.
                return cls(max_step=0.01, free_check=dataset not in ("cifar100", "tinyimagenet"))
            case "targeted", "l2" if dataset == "cifar100":
                return cls(max_step=1.0, first_radius=20.0, first_shrink=1.0, min_shrink=0.3)
            case "targeted", "l2" if dataset == "tinyimagenet":
                return cls(max_step=2.0, min_step=0.5, first_radius=40.0, first_shrink=1.0, min_shrink=0.1)
            case "targeted", "l2":
                return cls(max_step=2.0, first_radius=20.0, first_shrink=1.0, min_shrink=0.1)
            case "targeted", "linf" if dataset == "tinyimagenet":
                return cls(max_step=0.1, min_step=0.01, min_shrink=1e-3)
            case _:
                return cls(max_step=0.1, min_step=0.01)

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        return {"max_step": 0.5 * threat.epsilon, "min_step": 0.01 * threat.epsilon}

    def __post_init__(self) -> None:
        if self.mended:  # Looking for starts would cost the user calls.
            object.__setattr__(self, "traits", Traits())

    @property
    def probes(self) -> int:
        return 2 * self.probe_pairs

    def start(self, batch: Batch) -> NESState:
        return NESState(
            current=batch.origin,
            gradient=torch.zeros_like(batch.clean),
            recent_losses=batch.full(torch.nan, ANNEALING_WINDOW),
            step_size=batch.full(self.max_step, dtype=torch.float64),
            radius=batch.full(self.first_radius, dtype=torch.float64),
            shrink=batch.full(self.first_shrink, dtype=torch.float64),
        )

    def step(self, batch: Batch, state: NESState) -> Tensor:
        noise = batch.noise.normal(self.probe_pairs)
        noise = torch.cat([noise, -noise], 1)
        probes = self.clipped((self.sigma * noise).add_(state.current[:, None]))
        losses = self.loss(batch, batch.oracle.scores(probes))
        # Not as differences of pairs: where all losses are equal, this sum's rounding is what moves the image on.
        estimate = noise.mul_(per_image(losses)).mean(1) / self.sigma
        state.gradient = self.momentum * state.gradient + (1 - self.momentum) * estimate
        uphill = -1 if batch.threat.targeted else 1
        self._anneal(state, losses.mean(1) * (-uphill if self.mended else 1))
        if batch.threat.targeted and not self.mended:
            return self._search_line(batch, state)
        state.current = batch.advance(state.current, state.gradient, per_image(uphill * state.step_size.float()))
        return batch.is_adversarial(batch.oracle.labels(state.current, free=self.free_check))

    def _anneal(self, state: NESState, loss: Tensor) -> None:
        window = torch.cat([state.recent_losses[:, 1:], loss[:, None]], 1)
        risen = window[:, -1] > window[:, 0]
        state.step_size = torch.where(risen, (state.step_size / 2).clamp(min=self.min_step), state.step_size)
        state.recent_losses = window.masked_fill(risen[:, None], torch.nan)

    def _search_line(self, batch: Batch, state: NESState) -> Tensor:
        """Find a step and a smaller ball that keep the wanted class: halve the step first, then the shrinking."""
        threat = batch.threat
        descent = -threat.steepest(state.gradient)
        step_size = state.step_size
        shrink = state.shrink.where(state.radius > threat.epsilon, 0)
        moved = batch.full(False, dtype=torch.bool)
        searching = ~batch.oracle.exhausted
        while searching.any():
            radius = (state.radius - shrink).clamp(min=threat.epsilon)
            candidate = threat.project(state.current + per_image(step_size.float()) * descent, batch.clean, radius)
            accepted = searching & batch.is_adversarial(batch.oracle.labels(candidate, where=searching))
            state.current = torch.where(per_image(accepted), candidate, state.current)
            state.radius = torch.where(accepted, radius, state.radius)
            state.shrink = torch.where(accepted & (shrink > 0), shrink.clamp(min=self.min_shrink), state.shrink)
            moved |= accepted

            can_halve = step_size >= 2 * self.min_step
            searching &= ~accepted & ~batch.oracle.exhausted & (can_halve | (shrink > 0))
            step_size = torch.where(can_halve, step_size / 2, state.step_size)
            shrink = torch.where(can_halve, shrink, (shrink / 2).where(shrink / 2 >= NEGLIGIBLE_SHRINK, 0))
        return moved & (state.radius <= threat.epsilon)
