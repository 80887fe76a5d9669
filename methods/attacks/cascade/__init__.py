"""The cascade: querybench's default attack, which has nothing to tune. `docs/cascade.md` has its method and figures.

Each step is one query.

1. Transfer. In the first steps, and ever more rarely after them, the best point takes a few gradient steps on one of
   the surrogates. One whose change the target's answer favours is picked more often.
2. Score search. The other steps are the Square Attack's, leaning towards the surrogates' gradient.
3. Label search. Once the scores have stopped helping, the same changes are made on a larger ball. One that fools the
   target is kept, and the ball shrinks. Otherwise it grows a little, so that no lucky answer holds the search for ever.
4. Averaging takes the score search's place where the scores are noisy or flat.

A search that is too slow hands over to another, which goes on from where it had stopped itself.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, Traits
from querybench.methods.attacks.cascade.averaging import averaging_point, take_answers
from querybench.methods.attacks.cascade.searches import PATIENCE, keep_better_scores, keep_fooling, squared
from querybench.methods.attacks.cascade.state import (
    AVERAGING,
    LABELS,
    REPEAT,
    SCORES,
    STAGES,
    TRANSFER,
    CascadeState,
    weight_of,
)
from querybench.methods.attacks.cascade.transfer import surrogates_of, transfer_is_due, transferred
from querybench.methods.geometry import length, per_image, pixel_count
from querybench.methods.registry import register_attack
from querybench.methods.squares import first_change, next_lots, unused_lots

FIRST_REVIEW = 128  # From here on, a search is judged by what it gains in each doubling of the steps.
ROUNDING = 1e-3  # of a gain. A repeated answer that differs by more is noisy.


@register_attack("cascade")
@dataclass(frozen=True, kw_only=True)
class Cascade(Attack[CascadeState]):
    traits: ClassVar[Traits] = Traits(
        optional=("ensemble",), needs_scores=False, starts_adversarial=("targeted",), starts_optional=True
    )

    @property
    def probes(self) -> int:
        return 5  # It keeps so many images.

    def start(self, batch: Batch) -> CascadeState:
        threat, surrogates = batch.threat, surrogates_of(batch)
        first = (batch.clean + threat.epsilon * first_change(batch)).clamp(0, 1)
        distance = threat.distance(batch.origin, batch.clean)
        return CascadeState(
            current=batch.clean if surrogates else first,
            search=batch.full(SCORES, dtype=torch.long),
            stage=batch.full(SCORES, dtype=torch.long),
            turns=batch.full(0, len(STAGES), dtype=torch.long),
            mark=batch.full(-torch.inf),
            unreliable=batch.full(False, dtype=torch.bool),
            lots=unused_lots(batch),
            guide=torch.zeros_like(first),
            trust=batch.full(-0.5, len(surrogates)).cumsum(1),
            gain=batch.full(-torch.inf),
            logits=batch.full(0, batch.oracle.classes),
            patience=batch.full(PATIENCE),
            outer=batch.origin.where(per_image(distance > 0), first),
            radius=distance.clamp(min=threat.epsilon),
            streak=distance.sign() - 1,
            slope=torch.zeros_like(first),
            probe=torch.zeros_like(first),
            reach=batch.full(threat.epsilon / (1 if threat.norm == "linf" else math.sqrt(pixel_count(first)))),
            scatter=batch.full(0),
            first_answer=batch.full(0),
        )

    def step(self, batch: Batch, state: CascadeState) -> Tensor:
        threat, search = batch.threat, state.search
        on_scores, on_labels, averaging = search == SCORES, search == LABELS, search == AVERAGING
        lots, state.lots = next_lots(batch, state.lots)
        base = state.current.lerp(state.outer, weight_of(on_labels))
        radius = state.radius.where(on_labels, threat.epsilon)
        point, share = squared(batch, state, base, per_image(radius), lots)
        # After a hand-over the best point has no score, and any transfer would replace it.
        unscored = (search == REPEAT) | (~on_labels & state.gain.isinf() & (batch.steps > 0))
        transferring = transfer_is_due(batch.steps) & ~unscored & bool(surrogates_of(batch))
        averaging &= ~transferring
        if any_averaging := bool(averaging.any()):
            probes, looking = averaging_point(batch, state, averaging, lots)
            point = point.lerp(probes, weight_of(averaging))
            radius = radius.masked_fill(averaging & ~looking, torch.inf)
        if len(rows := transferring.nonzero().flatten()):
            # A transfer may gain much at once, so in the label search it tries a far smaller ball.
            radius[rows] *= ((threat.epsilon / radius) ** (2 * lots[:, 0]).clamp(max=1))[rows]
            point[rows], chosen = transferred(batch, state, transferring, base[rows], radius[rows])

        logits = batch.oracle.scores(point)
        fooled = batch.is_adversarial(logits.argmax(-1))
        gain = (threat.log_odds if threat.targeted else threat.margin)(logits, batch.classes)
        answered, flat = ~batch.oracle.exhausted, on_scores & ~transferring & (gain == state.gain)
        # Under noise one answer says little, but a transfer that beats the running mean is most likely better.
        better = keep_better_scores(state, point, logits, gain, answered & ~on_labels & (on_scores | transferring))
        if on_labels.any():
            keep_fooling(batch, state, point, radius, share, fooled & on_labels, on_labels & ~transferring)
        if any_averaging:
            take_answers(state, gain, averaging)
        if len(rows):
            state.trust[rows, chosen] += fooled.where(on_labels, better)[rows].float() - 0.5
        state.stage = search.masked_fill(transferring & ~on_labels, TRANSFER)
        counted = on_scores | averaging | (on_labels & (state.streak >= 0))
        state.turns = state.turns.scatter_add(1, search[:, None], counted.long()[:, None])
        _review(batch, state, gain, flat)
        success = fooled & (radius <= threat.epsilon * (1 + 1e-6))
        state.current = state.current.lerp(point, weight_of(success))
        return success


@register_attack("cascade_alone")
class CascadeAlone(Cascade):
    """With no surrogate, and so with nothing but the target's answers."""

    traits: ClassVar[Traits] = replace(Cascade.traits, optional=())


def _review(batch: Batch, state: CascadeState, gain: Tensor, flat: Tensor) -> None:
    """Hand over where the score search is out of patience, or where twice a search's pace would not reach the goal."""
    steps, search = batch.steps + 1, state.search
    due, repeated = (steps >= FIRST_REVIEW) & (steps & (steps - 1) == 0), search == REPEAT
    stalled = (search == SCORES) & (state.patience <= 0)
    if not (due | stalled | repeated).any():
        return
    progress = torch.where(search == LABELS, (batch.threat.epsilon / state.radius).log(), state.gain)
    doubt = 2 * state.scatter * (search == AVERAGING)
    doublings = (1 + batch.oracle.remaining / steps).log2()
    switching = stalled | repeated | (due & (progress + doubt + 2 * doublings * (progress - state.mark) <= 0))
    difference = (gain - state.gain).abs()
    noisy = repeated & (difference > ROUNDING * gain.abs().clamp(min=1))
    state.unreliable = state.unreliable | noisy | (stalled & flat)
    state.scatter = (difference / 2).where(noisy, state.scatter)

    after_labels = torch.where(state.unreliable, AVERAGING, SCORES)
    following = torch.where(search == SCORES, REPEAT, after_labels.where(noisy | (search == LABELS), LABELS))
    state.search = following.where(switching, search)
    state.mark = progress.where(due, state.mark).masked_fill(switching, -torch.inf)
    state.patience = state.patience.masked_fill(switching, PATIENCE)
    state.gain = state.gain.masked_fill(switching & (state.search != REPEAT), -torch.inf)  # A lucky score is forgotten.
    # The surrogates' direction is a better start than the first pattern, and no false score has bent it.
    seeded = switching & (state.streak < 0) & (length(state.guide) > 0)
    ahead = (batch.clean + per_image(state.radius) * batch.threat.steepest(state.guide)).clamp(0, 1)
    state.outer = state.outer.lerp(ahead, weight_of(seeded))
