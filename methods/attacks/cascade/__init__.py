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
from querybench.methods.attacks.cascade.review import review
from querybench.methods.attacks.cascade.searches import PATIENCE, keep_better_scores, keep_fooling, with_next_square
from querybench.methods.attacks.cascade.state import AVERAGING, LABELS, REPEAT, SCORES, STAGES, TRANSFER, CascadeState
from querybench.methods.attacks.cascade.transfer import surrogates_of, transfer_is_due, transferred
from querybench.methods.geometry import per_image, pixel_count, weight_of
from querybench.methods.registry import register_attack
from querybench.methods.squares import first_point, next_lots, unused_lots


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
        threat, surrogates, first = batch.threat, surrogates_of(batch), first_point(batch)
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
        query = _next_query(batch, state)
        logits = batch.oracle.scores(query.point)
        fooled, gain = batch.is_adversarial(logits.argmax(-1)), batch.threat.gain(logits, batch.classes)
        flat = (state.search == SCORES) & ~query.transferring & (gain == state.gain)
        _learn(batch, state, query, logits, gain, fooled)
        review(batch, state, gain, flat)
        success = fooled & (query.radius <= batch.threat.epsilon * (1 + 1e-6))
        state.current = state.current.lerp(query.point, weight_of(success))
        return success


@register_attack("cascade_alone")
class CascadeAlone(Cascade):
    """With no surrogate, and so with nothing but the target's answers."""

    traits: ClassVar[Traits] = replace(Cascade.traits, optional=())


@dataclass(frozen=True)
class Query:
    """What the images ask in one step."""

    point: Tensor
    radius: Tensor  # of the ball that it lies in; infinite for a probe of averaging
    share: Tensor  # the size of the square's change, beside one to the whole image
    averaging: Tensor
    transferring: Tensor
    surrogate: Tensor | None  # for each image that is transferring, if any is


def _next_query(batch: Batch, state: CascadeState) -> Query:
    epsilon, on_labels, surrogate = batch.threat.epsilon, state.search == LABELS, None
    # After a hand-over the best point has no score, and any transfer would replace it.
    unscored = (state.search == REPEAT) | (~on_labels & state.gain.isinf() & (batch.steps > 0))
    transferring = transfer_is_due(batch.steps) & ~unscored & bool(surrogates_of(batch))
    averaging = (state.search == AVERAGING) & ~transferring

    lots, state.lots = next_lots(batch, state.lots)
    base, radius = state.current.lerp(state.outer, weight_of(on_labels)), state.radius.where(on_labels, epsilon)
    point, share = with_next_square(batch, state, ~(averaging | transferring), base, per_image(radius), lots)
    if averaging.any():
        probes, looking = averaging_point(batch, state, averaging, lots)
        point, radius = point.lerp(probes, weight_of(averaging)), radius.masked_fill(averaging & ~looking, torch.inf)
    if len(rows := transferring.nonzero().flatten()):
        # A transfer may gain much at once, so in the label search it tries a far smaller ball.
        radius[rows] *= ((epsilon / radius) ** (2 * lots[:, 0]).clamp(max=1))[rows]
        point[rows], surrogate = transferred(batch, state, transferring, base[rows], radius[rows])
    return Query(point, radius, share, averaging, transferring, surrogate)


def _learn(batch: Batch, state: CascadeState, query: Query, logits: Tensor, gain: Tensor, fooled: Tensor) -> None:
    search, transferring = state.search, query.transferring
    on_scores, on_labels = search == SCORES, search == LABELS
    # Under noise one answer says little, but a transfer that beats the running mean is most likely better.
    compared = ~batch.oracle.exhausted & ~on_labels & (on_scores | transferring)
    better = keep_better_scores(state, query.point, logits, gain, compared)
    if on_labels.any():
        hit, counted = fooled & on_labels, on_labels & ~transferring
        keep_fooling(batch, state, query.point, query.radius, query.share, hit, counted)
    if query.averaging.any():
        take_answers(state, gain, query.averaging)
    if query.surrogate is not None:
        state.trust[transferring, query.surrogate] += fooled.where(on_labels, better)[transferring].float() - 0.5
    state.stage = search.masked_fill(transferring & ~on_labels, TRANSFER)
    had_a_turn = on_scores | query.averaging | (on_labels & (state.streak >= 0))
    state.turns = state.turns.scatter_add(1, search[:, None], had_a_turn.long()[:, None])
