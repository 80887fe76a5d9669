"""Refuses rows of numbers that have the shape of class scores, and are something else."""

import torch
from torch import Tensor

from querybench.models.errors import QuerybenchError
from querybench.models.loading.outputs import ROUGH_SUM_TOLERANCE
from querybench.models.loading.unwrapping import ONLY_SCORES, TOP_FEW

EMBEDDING_STEP = 32  # Their widths are multiples of this, and numbers of classes hardly ever are.
FEWEST_SORTED = 4  # Shorter rows are too often in order by chance.
NOISY = 0.02  # the mean difference between two answers to one question


def check_class_scores(first: Tensor, second: Tensor, *, classes_known: bool, labelled: bool) -> None:
    """Of two answers to the same varied images. Where there are labels, accuracy will tell an embedding too."""
    rows, width = first.double(), first.shape[1]
    if width == 1:
        return
    if _are_tags(rows) and (rows - second).abs().mean() < NOISY:
        raise QuerybenchError(
            "The model's scores lie between 0 and 1 but do not sum to 1, as with a sigmoid for each tag. Such a "
            "multi-label model has no one answer to attack. Make it return the score of one tag, or if its highest "
            "score is its answer, its logits."
        )
    if classes_known:
        return
    falling = width >= FEWEST_SORTED and (rows.diff() <= 0).all() and (rows.diff() < 0).all(1).any()
    distinct = bool((rows.sort().values.diff() > 0).all() and rows.min() >= 0 and rows.max() >= width)
    if falling or _are_pairs(rows) or (distinct and first.dtype in (torch.int32, torch.int64)):
        raise QuerybenchError(f"{TOP_FEW} If these are all its scores, confirm that with --classes {width}.")
    unit_length = ((rows.norm(dim=1) - 1).abs() < 1e-3).all() and ((rows.sum(1) - 1).abs() > 0.1).any()
    normalised = (rows.sum(1) - 1).abs().median() < ROUGH_SUM_TOLERANCE or rows.logsumexp(1).abs().max() < 1e-2
    if unit_length or (width % EMBEDDING_STEP == 0 and not normalised and not labelled):
        raise QuerybenchError(
            f"The model's {width:,} numbers look like an embedding, and not like class scores. {ONLY_SCORES} "
            f"If they are scores, confirm that with --classes {width}."
        )


def _are_pairs(rows: Tensor) -> bool:
    """Half of the columns hold class numbers, beside their scores."""
    whole = (rows % 1 == 0).all(0)
    numbers = whole & (rows.amin(0) >= 0) & (rows.amax(0) > rows.amin(0))
    return bool(2 * numbers.sum() == 2 * whole.sum() == rows.shape[1] and rows[:, numbers].max() > 1)


def _are_tags(rows: Tensor) -> bool:
    """Two of them can be likely at once, or none. Rounded probabilities fall short of 1 only where they have zeros."""
    if rows.min() < 0 or not 0.5 < rows.max() <= 1:
        return False
    two = ((rows > 0.5).sum(1) > 1) & (rows.sum(1) > 1 + ROUGH_SUM_TOLERANCE)
    none = (rows.sum(1) < 0.5) & (rows > 0).all(1) & (rows.amax(1) > rows.amin(1))
    return bool((two | none).any())
