"""GFCS: Lord, Mueller and Bertinetto, "Attacking deep networks with surrogate-based adversarial black-box methods is
easy" (ICLR 2022).

Gradient first: step along each surrogate's gradient, forwards and then backwards, until the target's loss rises.
Coimage second: once all of those have failed, step along gradients of random mixtures of a surrogate's logits.

A step here is one query, as the images of a batch are at different stages.

Where this departs from the authors' code:
- The step is a share of ε. Their 2 and 12.27 on ImageNet give the default, which was not tuned for smaller images.
- The budget is on queries and not on rounds, and a gradient of zero is passed over without a query.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from querybench.methods.attack import GRADIENT_PROBES, Attack, Batch, State, Traits
from querybench.methods.geometry import length, peaked, per_image, unit
from querybench.methods.registry import register_attack
from querybench.methods.threat import rivals_of
from querybench.models.ensemble import members_of


@dataclass(kw_only=True)
class GFCSState(State):
    gain: Tensor  # at `current`
    rival: Tensor  # the target's best wrong class there
    untried: Tensor  # a mask over the surrogates
    direction: Tensor
    retreating: Tensor  # the step along `direction` has failed, so the next one is against it


@register_attack("gfcs")
@dataclass(frozen=True, kw_only=True)
class GFCS(Attack[GFCSState]):
    traits: ClassVar[Traits] = Traits(norms=("l2",), networks=("surrogate",))

    step_share: float = 0.163  # of ε

    @property
    def probes(self) -> int:
        return GRADIENT_PROBES

    def start(self, batch: Batch) -> GFCSState:
        logits = batch.oracle.scores(batch.origin)
        return GFCSState(
            current=batch.origin,
            gain=batch.threat.gain(logits, batch.classes),
            rival=rivals_of(logits, batch.classes),
            untried=batch.full(True, len(members_of(batch.networks["surrogate"])), dtype=torch.bool),
            direction=torch.zeros_like(batch.clean),
            retreating=batch.full(False, dtype=torch.bool),
        )

    def step(self, batch: Batch, state: GFCSState) -> Tensor:
        fresh, guided = ~state.retreating, state.untried.any(1)
        state.direction = torch.where(per_image(fresh), self._new_directions(batch, state, fresh), -state.direction)
        asks = length(state.direction) > 0
        batch.oracle.give_up(~asks & ~guided)  # The surrogates are flat here, so no mixture would do better.
        step = self.step_share * batch.threat.epsilon
        candidate = batch.threat.project(state.current + step * state.direction, batch.clean)

        logits = batch.oracle.scores(candidate, where=asks)
        answered = asks & ~batch.oracle.exhausted
        found = answered & batch.is_adversarial(logits.argmax(-1))
        gain, rival = batch.threat.gain(logits, batch.classes), rivals_of(logits, batch.classes)
        risen = found | (answered & (gain > state.gain))
        state.current = candidate.where(per_image(risen), state.current)
        state.gain, state.rival = gain.where(risen, state.gain), rival.where(risen, state.rival)
        state.untried = state.untried | risen[:, None]
        state.retreating = fresh & asks & ~risen
        return found

    def _new_directions(self, batch: Batch, state: GFCSState, where: Tensor) -> Tensor:
        surrogates, guided = members_of(batch.networks["surrogate"]), state.untried.any(1, keepdim=True)
        lots = batch.noise.lots(len(surrogates) + batch.oracle.classes, where=where)
        chosen = lots[:, : len(surrogates)].masked_fill(guided & ~state.untried, -1).argmax(1)
        mixtures = 2 * lots[:, len(surrogates) :] - 1
        state.untried = state.untried & ~(where[:, None] & functional.one_hot(chosen, len(surrogates)).bool())

        gradients = torch.zeros_like(batch.clean)
        for number, surrogate in enumerate(surrogates):
            if len(rows := (where & (chosen == number)).nonzero().flatten()):
                with torch.enable_grad():
                    images = state.current[rows].requires_grad_()
                    logits, classes = surrogate(images), batch.classes[rows, None]
                    if batch.threat.targeted:
                        aim = logits.double().log_softmax(1).gather(1, classes).float()
                    else:
                        aim = logits.gather(1, state.rival[rows, None]) - logits.gather(1, classes)
                    total = aim.where(guided[rows], (mixtures[rows] * logits).sum(1, keepdim=True)).sum()
                gradients[rows] = torch.autograd.grad(total, images)[0]
        return unit(peaked(gradients))
