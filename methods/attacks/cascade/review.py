"""Decides when an image goes from one search to another."""

import torch
from torch import Tensor

from querybench.methods.attack import Batch
from querybench.methods.attacks.cascade.searches import PATIENCE
from querybench.methods.attacks.cascade.state import AVERAGING, LABELS, REPEAT, SCORES, CascadeState
from querybench.methods.geometry import length, per_image, weight_of

FIRST_REVIEW = 128  # From here on, a search is judged by what it gains in each doubling of the steps.
ROUNDING = 1e-3  # of a gain. A repeated answer that differs by more is noisy.


def review(batch: Batch, state: CascadeState, gain: Tensor, flat: Tensor) -> None:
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
