"""Finds the scores or labels in whatever a user's model returns."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from querybench.models.errors import QuerybenchError

SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")
ONLY_SCORES = "Make it return one tensor, with a row of class scores for each image."
TOP_FEW = (
    "The model gives its top few scores with their classes, and not a score for every class. Make it return all "
    "the scores in the order of the classes, with 0 for those that it leaves out, or only the top label."
)


def table_of(output: object, count: int, numbers: Mapping[str, int] | None = None) -> Tensor:
    """The one row for each of `count` images, out of a tensor, an array, a tuple, a dict or an object with `logits`.

    Class names become their `numbers`.
    """
    output = getattr(output, "logits", output)
    if isinstance(output, Tensor) and output.ndim == 2 and len(output) == count and output.numel():
        return output
    if isinstance(output, Mapping):
        parts = {str(key).lower(): _as_array(part) for key, part in output.items()}
    else:
        parts = {str(position): part for position, part in enumerate(_split(output))}
    rows = {key: _by_image(part, count) for key, part in parts.items() if part is not None}
    tables = {key: table for key, table in rows.items() if table is not None}
    if not tables:
        shapes = [f"the shape {tuple(part.shape)}" for part in parts.values() if part is not None]
        found = " and ".join(shapes) or f"a {type(output).__name__}"
        raise QuerybenchError(
            f"The model answered {count} images with {found}, which are neither scores nor top labels. {ONLY_SCORES} "
            "So choose one of several outputs, fill up the top few scores with 0, and abstain by a row of equal scores."
        )
    scores = [table for table in tables.values() if isinstance(table, Tensor) and table.is_floating_point()]
    labels = [table for table in tables.values() if not any(table is each for each in scores)]
    chosen = next((tables[name] for name in SCORE_NAMES if name in tables), None)
    first = [*scores, *labels][0] if chosen is None else chosen
    if isinstance(first, np.ndarray):
        return _numbered(first, numbers or {})
    if any(_are_top_few(first, each) for each in labels if each is not first):
        raise QuerybenchError(TOP_FEW)
    rivals = (scores or labels)[1:]
    if chosen is not None:  # Only `logits` settles it, or another head that calls itself auxiliary.
        heads = [table for name, table in tables.items() if not name.startswith("aux") and "logits" not in tables]
        rivals = [each for each in scores if each.shape == first.shape and any(each is head for head in heads)]
    for other in rivals:
        _check_agreement(first, other)
    return first


def _split(output: object) -> list[Tensor | np.ndarray | None]:
    if not isinstance(output, Sequence) or isinstance(output, str | bytes):
        return [_as_array(output)]
    firsts = [part[0] if isinstance(part, list) and part else part for part in output]
    if any(isinstance(part, Mapping) and "score" in part for part in firsts):  # As from a Hugging Face pipeline.
        raise QuerybenchError(TOP_FEW)
    several = any(isinstance(part, Tensor | np.ndarray) for part in output)
    return [_as_array(part) for part in (output if several else [output])]


def _as_array(part: object) -> Tensor | np.ndarray | None:
    """Numbers as a tensor, and text as an array."""
    if isinstance(part, Tensor):
        return part
    if not isinstance(part, Sequence | np.ndarray):
        return None
    try:
        array = np.array(part)
        if array.dtype.kind in "biuf":
            return torch.from_numpy(np.ascontiguousarray(array))
        return np.atleast_1d(array.astype(str)) if all(isinstance(each, str | bytes) for each in array.flat) else None
    except (ValueError, TypeError, RuntimeError):  # Rows of several lengths, or a list of tensors.
        return None


def _by_image(part: Tensor | np.ndarray, count: int) -> Tensor | np.ndarray | None:
    part = part[None] if count == 1 and part.shape[:1] != (1,) else part  # After a squeeze().
    is_flat = sum(size > 1 for size in part.shape[1:]) <= 1 and 0 not in part.shape
    return part.reshape(count, -1) if part.shape[:1] == (count,) and is_flat else None


def _numbered(names: np.ndarray, numbers: Mapping[str, int]) -> Tensor:
    if names.shape[1] > 1:
        raise QuerybenchError(TOP_FEW)
    given = np.char.strip(names[:, 0]).tolist()
    if unknown := [name for name in given if name not in numbers]:
        raise QuerybenchError(
            f"The model answers with class names as text, such as {unknown[0][:80]!r}. Give --classes a file with "
            "all its names, one to a line, and --abstain the text by which it declines, if it has one."
        )
    return torch.tensor([[numbers[name]] for name in given])


def _are_top_few(scores: Tensor, labels: Tensor | np.ndarray) -> bool:
    if tuple(scores.shape) != tuple(labels.shape):
        return False
    if scores.shape[1] > 1:
        return bool((scores.diff() <= 0).all())
    # The one score of two classes may come with its label, which is then 1 exactly where the score is high.
    return not isinstance(labels, Tensor) or not any(labels.eq(scores > limit).all() for limit in (0, 0.5))


def _check_agreement(first: Tensor, other: Tensor | np.ndarray) -> None:
    if not isinstance(other, Tensor) or not 1 < other.shape[1] <= first.shape[1]:
        return
    if other.shape[1] < first.shape[1]:
        widths = f"{first.shape[1]} and {other.shape[1]}"
        raise QuerybenchError(f"The model has outputs of {widths} numbers, and either may be the scores. {ONLY_SCORES}")
    if not ((first == first.amax(1, keepdim=True)) & (other == other.amax(1, keepdim=True))).any(1).all():
        raise QuerybenchError(f"The model has two outputs of scores, which name different classes. {ONLY_SCORES}")
