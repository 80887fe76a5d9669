"""The cascade: querybench's default attack, which has nothing to tune. `docs/cascade.md` has its method and figures.

Each step is one query about a changed copy of the best point so far.

1. Transfer. In the first steps, and ever more rarely after them, the change is a few gradient steps on one of the
   surrogates. One whose change the target's answer favours is picked more often.
2. Score search. The other steps are the Square Attack's, leaning towards the surrogates' gradient.
3. Label search. Once the scores have stopped helping, the same changes are made on a larger ball. One that fools the
   target is kept, and the ball shrinks. Otherwise it grows a little, so that no lucky answer holds the search for ever.

A search that has stalled hands over to the other one, which goes on from where it had stopped itself.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.methods.attack import Attack, Batch, State, Traits
from querybench.methods.geometry import length, per_image, pixel_count, unit, unit_rms
from querybench.methods.guidance import VIEW_LOTS, transferable_gradients
from querybench.methods.registry import register_attack
from querybench.methods.squares import FIRST_AREA, first_change, next_lots, sides_at, unused_lots, with_a_square_changed
from querybench.models.ensemble import members_of

STAGES = ("transfer", "score search", "label search")
GRADIENT_STEPS, STEP_SHARE, MOMENTUM = 4, 0.8, 0.75  # of a transfer; the share is of the radius
# The score search has stalled when its patience is used up. A step takes 1, and an answer that did not change more.
PATIENCE, TIE_COST, REWARD = 60, 6, 30
WHOLE_SQUARES = 64  # After so many steps, a change in ℓ₂ may be a part of one.
FIRST_REVIEW = 128  # After so many steps, and at each doubling, a search that is too slow hands over.
# In the logarithm of the label search's radius. The first two are for a square as large as the image.
SHRINKING, GROWTH, FIRST_GROWTH, MOST_SHRINKING = 0.12, 0.02, 0.15, 0.3
HASTE = 1.5  # Each success in a row shrinks it so many times as much as the last.


@dataclass(kw_only=True)
class CascadeState(State):
    gain: Tensor  # of the scores at `current`, which is the score search's best point
    logits: Tensor  # there
    patience: Tensor
    guide: Tensor  # the surrogates' running gradient
    trust: Tensor  # in each surrogate
    outer: Tensor  # the label search's point
    radius: Tensor  # of its ball
    streak: Tensor  # of its answers that fooled the target; -1 until there has been one
    on_labels: Tensor
    turns: Tensor  # the steps that each of the two searches has had
    mark: Tensor  # the progress at the last review
    stage: Tensor
    lots: Tensor

    def ended_in(self, row: int) -> str:
        return STAGES[int(self.stage[row])]


@register_attack("cascade")
@dataclass(frozen=True, kw_only=True)
class Cascade(Attack[CascadeState]):
    traits: ClassVar[Traits] = Traits(
        optional=("ensemble",), needs_scores=False, starts_adversarial=("targeted",), starts_optional=True
    )

    @property
    def probes(self) -> int:
        return 4  # It keeps about so many images.

    def start(self, batch: Batch) -> CascadeState:
        threat, surrogates = batch.threat, _surrogates(batch)
        first = (batch.clean + threat.epsilon * first_change(batch)).clamp(0, 1)
        distance = threat.distance(batch.origin, batch.clean)
        return CascadeState(
            current=batch.clean if surrogates else first,
            gain=batch.full(-torch.inf),
            logits=batch.full(0, batch.oracle.classes),
            patience=batch.full(PATIENCE),
            guide=torch.zeros_like(batch.clean),
            trust=batch.full(-0.5, len(surrogates)).cumsum(1),
            outer=batch.origin.where(per_image(distance > 0), first),
            radius=distance.clamp(min=threat.epsilon),
            streak=distance.sign() - 1,
            on_labels=batch.full(False, dtype=torch.bool),
            turns=batch.full(0, 2, dtype=torch.long),
            mark=batch.full(-torch.inf),
            stage=batch.full(0, dtype=torch.long),
            lots=unused_lots(batch),
        )

    def step(self, batch: Batch, state: CascadeState) -> Tensor:
        threat, on_labels = batch.threat, state.on_labels
        lots, state.lots = next_lots(batch, state.lots)
        base = state.current.lerp(state.outer, _weight(on_labels))
        radius = state.radius.where(on_labels, threat.epsilon)
        point, share = _square(batch, state, base, per_image(radius), lots)
        transferring = _transfer_is_due(batch.steps) & bool(_surrogates(batch))
        if len(rows := transferring.nonzero().flatten()):
            # A transfer may gain much at once, so in the label search it tries a far smaller ball.
            radius[rows] *= ((threat.epsilon / radius) ** (2 * lots[:, 0]).clamp(max=1))[rows]
            point[rows], chosen = _transfer(batch, state, transferring, base[rows], radius[rows])

        logits = batch.oracle.scores(point)
        fooled = batch.is_adversarial(logits.argmax(-1))
        success = fooled & (radius <= threat.epsilon * (1 + 1e-6))
        better = _search_scores(batch, state, point, logits, success)
        if on_labels.any():
            _search_labels(batch, state, point, radius, share, fooled & on_labels, on_labels & ~transferring)
        if len(rows):
            state.trust[rows, chosen] += fooled.where(on_labels, better)[rows].float() - 0.5
        state.stage = torch.where(on_labels, 2, (~transferring).long())
        state.turns = state.turns + torch.stack([~on_labels, on_labels & (state.streak >= 0)], 1)
        _review(batch, state)
        return success


@register_attack("cascade_alone")
class CascadeAlone(Cascade):
    """With no surrogate, and so with nothing but the target's answers."""

    traits: ClassVar[Traits] = replace(Cascade.traits, optional=())


def _surrogates(batch: Batch) -> list[nn.Module]:
    return members_of(batch.networks["ensemble"]) if "ensemble" in batch.networks else []


def _weight(mask: Tensor) -> Tensor:
    """For `lerp`, which is several times as fast as `where` on images."""
    return per_image(mask.float())


def _square(batch: Batch, state: CascadeState, base: Tensor, radius: Tensor, lots: Tensor) -> tuple[Tensor, Tensor]:
    """`base` with a square changed, and the size of that change as a share of one to the whole image."""
    norm, turns = batch.threat.norm, state.turns[:, 1].where(state.on_labels, state.turns[:, 0])
    sides = sides_at(turns, FIRST_AREA[norm], norm, base)
    # Only every second square leans, as the others must be free to undo what the surrogates got wrong.
    lean = unit_rms(state.guide) * _weight(batch.steps % 2) if _surrogates(batch) else None
    point = base.lerp(with_a_square_changed(batch, base, radius, sides, lots, lean), _weight(batch.steps > 0))
    share = sides / math.sqrt(base[0, 0].numel())
    if norm == "linf" or not (late := batch.steps >= WHOLE_SQUARES).any():
        return point, share
    # Whole squares are too coarse to come near the best point of a round ball, so four lengths take turns.
    part = 0.5 ** (batch.steps // 2 % 4 * late)
    shorter = batch.clean + radius * unit(base.lerp(point, per_image(part)) - batch.clean)
    return point.lerp(shorter.clamp_(0, 1), _weight(late)), share * part


def _transfer_is_due(steps: Tensor) -> Tensor:
    """In the first 8 steps, and in 4 of each doubling after those."""
    return steps % (1 << (torch.frexp(steps.float()).exponent - 3).clamp(min=0)) == 0


def _transfer(batch: Batch, state: CascadeState, where: Tensor, point: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """The new points of the rows in `where`, and the surrogate that made each."""
    threat, lots = batch.threat, batch.noise.lots(GRADIENT_STEPS, 1 + VIEW_LOTS, where=where)[where]
    clean, classes, answers, guide = (each[where] for each in (batch.clean, batch.classes, state.logits, state.guide))
    chosen = (state.trust[where].softmax(1).cumsum(1)[:, :-1] <= lots[:, 0, :1]).sum(1) * (batch.steps[where] > 0)

    def aim(logits: Tensor, rows: Tensor) -> Tensor:
        """The margin against the classes that the surrogate and the target find likeliest."""
        own = functional.one_hot(classes[rows], logits.shape[1])
        rivals = ((logits + answers[rows]) / 2).masked_fill(own.bool(), -torch.inf).softmax(1)
        return own - rivals if threat.targeted else rivals - own

    for views in lots[..., 1:].unbind(1):
        guide = MOMENTUM * guide + transferable_gradients(_surrogates(batch), chosen, point, views, aim)
        point = threat.project(point + per_image(STEP_SHARE * radius) * threat.steepest(guide), clean, radius)
    state.guide = state.guide.index_put((where,), guide)
    return point, chosen


def _search_scores(batch: Batch, state: CascadeState, point: Tensor, logits: Tensor, success: Tensor) -> Tensor:
    """Keep the points that are better, and say which."""
    gain = (batch.threat.log_odds if batch.threat.targeted else batch.threat.margin)(logits, batch.classes)
    better = (gain > state.gain) & ~(state.on_labels | batch.oracle.exhausted)
    state.patience = (state.patience - 1 - TIE_COST * (gain == state.gain) + REWARD * better).clamp(max=PATIENCE)
    state.current = state.current.lerp(point, _weight(better | success))
    state.gain, state.logits = gain.where(better, state.gain), logits.where(better[:, None], state.logits)
    return better


def _search_labels(
    batch: Batch, state: CascadeState, point: Tensor, radius: Tensor, share: Tensor, hit: Tensor, squared: Tensor
) -> None:
    """`point` was asked at `radius`. A miss counts only where it was `squared`, that is, changed in one square."""
    threat, clean, lost = batch.threat, batch.clean, state.on_labels & (state.streak < 0)
    shrinking = (SHRINKING * share * HASTE ** state.streak.clamp(0, 12)).clamp(max=MOST_SHRINKING)
    growth = torch.where(lost, FIRST_GROWTH, GROWTH * share) * squared
    widest = max(threat.epsilon, 1 if threat.norm == "linf" else math.sqrt(pixel_count(clean)))
    new = torch.where(hit, radius / shrinking.exp(), state.radius * growth.exp()).clamp(threat.epsilon, widest)
    # Until something has fooled the target, every square is kept, so that the search does not ask the same for ever.
    change = state.outer.lerp(point, _weight(hit | (lost & squared))) - clean
    state.outer = threat.project(clean + change * per_image((new / state.radius).clamp(min=1)), clean, new)
    state.radius = new
    state.streak = torch.where(hit, state.streak.clamp(min=0) + 1, state.streak.masked_fill(squared & ~lost, 0))


def _review(batch: Batch, state: CascadeState) -> None:
    """Hand over where the score search is out of patience, or where twice a search's pace would not reach the goal."""
    steps, stalled = batch.steps + 1, ~state.on_labels & (state.patience <= 0)
    due = (steps >= FIRST_REVIEW) & (steps & (steps - 1) == 0)
    if not (due | stalled).any():
        return
    progress = torch.where(state.on_labels, (batch.threat.epsilon / state.radius).log(), state.gain)
    doublings = (1 + batch.oracle.remaining / steps).log2()
    switching = stalled | (due & (progress + 2 * doublings * (progress - state.mark) < 0))
    state.mark = progress.where(due, state.mark).masked_fill(switching, -torch.inf)
    # The surrogates' direction is a better start than the first pattern, and no false score has bent it.
    seeded = switching & (state.streak < 0) & (length(state.guide) > 0)
    ahead = (batch.clean + per_image(state.radius) * batch.threat.steepest(state.guide)).clamp(0, 1)
    state.outer, state.on_labels = state.outer.lerp(ahead, _weight(seeded)), state.on_labels ^ switching
    # A lucky score is forgotten.
    state.gain, state.patience = (
        state.gain.masked_fill(switching, -torch.inf),
        state.patience.masked_fill(switching, PATIENCE),
    )
