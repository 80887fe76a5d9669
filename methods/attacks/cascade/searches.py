"""The score search and the label search. Both change one square at a time, and differ in which changes they keep."""

import math

import torch
from torch import Tensor

from querybench.methods.attack import Batch
from querybench.methods.attacks.cascade.state import LABELS, REPEAT, CascadeState
from querybench.methods.attacks.cascade.transfer import surrogates_of
from querybench.methods.geometry import per_image, pixel_count, unit, unit_rms, weight_of
from querybench.methods.squares import FIRST_AREA, sides_at, with_a_square_changed

WHOLE_SQUARES = 64  # After so many steps, a change in ℓ₂ may be a part of one.
# The score search has stalled when its patience is used up. A step takes 1, and an answer that did not change more.
PATIENCE, TIE_COST, REWARD = 60, 6, 30
# In the logarithm of the label search's radius. The first two are for a square as large as the image.
SHRINKING, GROWTH, FIRST_GROWTH, MOST_SHRINKING = 0.12, 0.02, 0.15, 0.3
HASTE = 1.5  # Each success in a row shrinks it so many times as much as the last.


def with_next_square(
    batch: Batch, state: CascadeState, where: Tensor, base: Tensor, radius: Tensor, lots: Tensor
) -> tuple[Tensor, Tensor]:
    """`base` with a square changed in the rows of `where`, and that change as a share of one to the whole image."""
    norm, turns = batch.threat.norm, state.turns.gather(1, state.search[:, None])[:, 0]
    point, sides = base, sides_at(turns, FIRST_AREA[norm], norm, base)
    if (changing := where & (batch.steps > 0) & (state.search != REPEAT)).any():
        # Only every second square leans, as the others must be free to undo what the surrogates got wrong.
        lean = unit_rms(state.guide) * weight_of(batch.steps % 2) if surrogates_of(batch) else None
        point = base.lerp(with_a_square_changed(batch, base, radius, sides, lots, lean), weight_of(changing))
    share = sides / math.sqrt(base[0, 0].numel())
    if norm == "linf" or not (late := (batch.steps >= WHOLE_SQUARES) & (state.search != REPEAT)).any():
        return point, share
    # Whole squares are too coarse to come near the best point of a round ball, so four lengths take turns.
    part = 0.5 ** (batch.steps // 2 % 4 * late)
    shorter = batch.clean + radius * unit(base.lerp(point, per_image(part)) - batch.clean)
    return point.lerp(shorter.clamp_(0, 1), weight_of(late)), share * part


def keep_better_scores(state: CascadeState, point: Tensor, logits: Tensor, gain: Tensor, where: Tensor) -> Tensor:
    """Returns which were."""
    better = where & (gain > state.gain)
    state.patience = (state.patience - 1 - TIE_COST * (gain == state.gain) + REWARD * better).clamp(max=PATIENCE)
    state.current = state.current.lerp(point, weight_of(better))
    state.gain, state.logits = gain.where(better, state.gain), logits.where(better[:, None], state.logits)
    return better


def keep_fooling(
    batch: Batch, state: CascadeState, point: Tensor, radius: Tensor, share: Tensor, hit: Tensor, counted: Tensor
) -> None:
    """`point` was asked at `radius`. A miss makes the ball grow only where it is `counted`."""
    threat, clean, lost = batch.threat, batch.clean, (state.search == LABELS) & (state.streak < 0)
    shrinking = (SHRINKING * share * HASTE ** state.streak.clamp(0, 12)).clamp(max=MOST_SHRINKING)
    growth = torch.where(lost, FIRST_GROWTH, GROWTH * share) * counted
    widest = max(threat.epsilon, 1 if threat.norm == "linf" else math.sqrt(pixel_count(clean)))
    new = torch.where(hit, radius / shrinking.exp(), state.radius * growth.exp()).clamp(threat.epsilon, widest)
    # A model may decline garbage, or give it the image's own class, so the widest ball is no place to wait.
    new = new.masked_fill(lost & counted & ~hit & (state.radius >= widest), threat.epsilon)
    # Until something has fooled the target, every square is kept, so that the search does not ask the same for ever.
    change = state.outer.lerp(point, weight_of(hit | (lost & counted))) - clean
    outer = threat.project(clean + change * per_image((new / state.radius).clamp(min=1)), clean, new)
    state.outer, state.radius = state.outer.lerp(outer, weight_of(state.search == LABELS)), new
    state.streak = torch.where(hit, state.streak.clamp(min=0) + 1, state.streak.masked_fill(counted & ~lost, 0))
