"""The Boundary attack: Brendel, Rauber and Bethge, "Decision-Based Adversarial Attacks" (ICLR 2018), with the defaults
that Foolbox had in 2019. DaST's Table 6 gives no settings, and its code imports that library.

It finds noise that the target mislabels, fades the image into it until that is mislabelled too, and then walks along
the decision boundary towards the image. It stops once it is inside the ball. With no radius it walks for as long as
it may, and claims where it got to.

A step here is one query, as the images of a batch are at different stages.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, State, Traits
from querybench.methods.geometry import PIXELS, length, per_image, unit
from querybench.methods.registry import register_attack

# What an image's next query is.
NOISE, FADE, CANDIDATE, SPHERE, CANDIDATE_AFTER_SPHERE = range(5)
SPHERE_WINDOW, CANDIDATE_WINDOW = 100, 30


@dataclass(kw_only=True)
class BoundaryState(State):
    stage: Tensor
    pending: Tensor  # the noise to fade into, or the candidate whose sphere point was mislabelled
    tries: Tensor  # in this stage or iteration
    iterations: Tensor
    sphere_step: Tensor  # δ
    source_step: Tensor  # γ
    # The latest outcomes as 1 and 0, oldest first; NaN until the window has filled.
    sphere_outcomes: Tensor
    candidate_outcomes: Tensor


@register_attack("boundary")
@dataclass(frozen=True, kw_only=True)
class Boundary(Attack[BoundaryState]):
    traits: ClassVar[Traits] = Traits(norms=("l2",), goals=("untargeted",), access="labels", bounded=False)

    first_step: float = 0.01  # δ and γ
    adaptation: float = 1.5
    candidates: int = 25  # at most, in an iteration
    max_iterations: int = 5_000
    noise_tries: int = 1_000
    fade_steps: int = 1_000

    def start(self, batch: Batch) -> BoundaryState:
        return BoundaryState(
            current=batch.origin,
            stage=batch.full(NOISE, dtype=torch.long),
            pending=batch.origin,
            tries=batch.full(0, dtype=torch.long),
            iterations=batch.full(0, dtype=torch.long),
            sphere_step=batch.full(self.first_step),
            source_step=batch.full(self.first_step),
            sphere_outcomes=batch.full(torch.nan, SPHERE_WINDOW),
            candidate_outcomes=batch.full(torch.nan, CANDIDATE_WINDOW),
        )

    def step(self, batch: Batch, state: BoundaryState) -> Tensor:
        noise, fade, plain, sphere, after_sphere = (state.stage == stage for stage in range(5))
        on_sphere, candidate = self._propose(batch, state, plain | sphere)
        faded = torch.lerp(batch.clean, state.pending, per_image((state.tries + 1) / self.fade_steps).clamp(max=1))
        choices = torch.stack(
            [batch.noise.uniform(where=noise), faded.clamp(0, 1), candidate, on_sphere, state.pending]
        )
        point = choices[state.stage, torch.arange(len(candidate), device=candidate.device)]
        fooled = batch.is_adversarial(batch.oracle.labels(point)) & ~batch.oracle.exhausted

        arrived = fooled & (plain | after_sphere)
        closer = length(point - batch.clean) < length(state.current - batch.clean)
        state.current = point.where(per_image((fade & fooled) | (arrived & closer)), state.current)
        state.pending = torch.where(per_image(noise), point, candidate.where(per_image(sphere), state.pending))
        state.sphere_outcomes = _append(state.sphere_outcomes, fooled, sphere)
        state.candidate_outcomes = _append(state.candidate_outcomes, fooled, after_sphere)

        state.tries = state.tries + ~(sphere & fooled)
        iterated = arrived | ((state.stage > FADE) & (state.tries == self.candidates))
        state.iterations = state.iterations + iterated
        self._adapt(state, iterated)
        state.tries = state.tries.masked_fill(iterated | (fooled & (noise | fade)), 0)
        walking = torch.where((state.iterations + 1) % 10 == 0, SPHERE, CANDIDATE)
        state.stage = torch.where(noise | fade, state.stage + fooled, walking)
        state.stage = state.stage.masked_fill(sphere & fooled, CANDIDATE_AFTER_SPHERE)
        return self._claim(batch, state)

    def _propose(self, batch: Batch, state: BoundaryState, where: Tensor) -> tuple[Tensor, Tensor]:
        """A point on the sphere around the clean image, and the candidate a little further in."""
        offset = state.current - batch.clean
        radius, outwards, noise = length(offset), unit(offset), batch.noise.normal(where=where)
        sideways = unit(noise - per_image((noise * outwards).sum(PIXELS)) * outwards)
        turned = offset + per_image(state.sphere_step * radius) * sideways
        on_sphere = (batch.clean + turned / per_image((1 + state.sphere_step**2).sqrt())).clamp(0, 1)
        inwards = batch.clean - on_sphere
        way = (state.source_step * radius + length(inwards) - radius).clamp(min=0)
        return on_sphere, (on_sphere + per_image(way) * unit(inwards)).clamp(0, 1)

    def _adapt(self, state: BoundaryState, where: Tensor) -> None:
        def factor(outcomes: Tensor) -> tuple[Tensor, Tensor]:
            rate = outcomes.mean(1)
            power = where * ((rate > 0.5).float() - (rate < 0.2).float())
            return self.adaptation**power, outcomes.masked_fill(power[:, None] != 0, torch.nan)

        both, state.sphere_outcomes = factor(state.sphere_outcomes)
        source_only, state.candidate_outcomes = factor(state.candidate_outcomes)
        # Against a target that is wrong nearly everywhere, an unbounded δ would overflow.
        state.sphere_step = (state.sphere_step * both).clamp(max=1e6)
        state.source_step = (state.source_step * both * source_only).clamp(max=1)

    def _claim(self, batch: Batch, state: BoundaryState) -> Tensor:
        adversarial, at_end = state.stage > FADE, state.iterations >= self.max_iterations
        if math.isinf(batch.threat.epsilon):
            found = adversarial & (at_end | (batch.oracle.remaining <= 0))
        else:
            found = adversarial & (length(state.current - batch.clean) <= batch.threat.epsilon)
        batch.oracle.give_up(~found & (at_end | ((state.stage == NOISE) & (state.tries >= self.noise_tries))))
        return found


def _append(window: Tensor, outcome: Tensor, where: Tensor) -> Tensor:
    return torch.cat([window[:, 1:], outcome[:, None]], 1).where(where[:, None], window)
