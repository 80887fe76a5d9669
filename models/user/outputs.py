"""Turns whatever a user's model returns into logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from querybench.models.errors import QuerybenchError

Kind = Literal["logits", "probabilities", "labels"]

SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")
SMALLEST_PROBABILITY = 1e-300
MAX_CLASSES = 100_000
SUM_TOLERANCE = 0.02  # bfloat16 has two and a half digits
ONLY_SCORES = "Make it return one tensor, with a row of class scores for each image."


def table_of(output: object, count: int) -> Tensor:
    """The one row for each of `count` images, out of a tensor, an array, a tuple, a dict or an object with `logits`."""
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        named = {str(key).lower(): value for key, value in output.items()}
        output = next((named[name] for name in SCORE_NAMES if name in named), tuple(output.values()))
    if isinstance(output, Sequence) and not any(isinstance(part, Tensor | np.ndarray) for part in output):
        try:
            output = np.array(output)
        except ValueError:
            output = ()
    parts = [_as_tensor(part) for part in (output if isinstance(output, Sequence) else [output])]
    tensors = [part for part in parts if part is not None]
    shaped = [part[None] if count == 1 and part.shape[:1] != (1,) else part for part in tensors]  # After a squeeze().
    tables = [part.reshape(count, -1) for part in shaped if part.shape[:1] == (count,) and _is_flat(part)]
    if not tables:
        found = " and ".join(f"the shape {tuple(part.shape)}" for part in tensors) or f"a {type(output).__name__}"
        raise QuerybenchError(f"The model answered {count} images with {found}. {ONLY_SCORES}")
    first, *others = [table for table in tables if table.is_floating_point()] or tables
    if any(1 < other.shape[1] < first.shape[1] for other in others):
        widths = " and ".join(str(table.shape[1]) for table in (first, *others))
        raise QuerybenchError(f"The model has outputs of {widths} numbers, and either may be the scores. {ONLY_SCORES}")
    return first


def _as_tensor(part: object) -> Tensor | None:
    if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
        return torch.tensor(np.ascontiguousarray(part))
    return part if isinstance(part, Tensor) else None


def _is_flat(part: Tensor) -> bool:
    return sum(size > 1 for size in part.shape[1:]) <= 1 and part.numel() > 0


def are_probabilities(table: Tensor) -> bool:
    in_range = bool(((table >= 0) & (table <= 1)).all())
    return in_range and (table.shape[1] == 1 or bool(((table.double().sum(1) - 1).abs() <= SUM_TOLERANCE).all()))


@dataclass(frozen=True)
class Reading:
    kind: Kind
    classes: int
    width: int  # of the model's own rows

    @classmethod
    def of(cls, table: Tensor, classes: int | None = None, fewest: int = 2) -> "Reading":
        """From the answers to varied images. The two counts of classes matter only where those are bare labels."""
        if table.isnan().any():
            raise QuerybenchError("The model returned NaN. Check its weights and preprocessing.")
        width, whole = table.shape[1], bool((table.double() % 1 == 0).all())
        if width == 1 and whole:
            return cls("labels", classes or max(fewest, min(MAX_CLASSES, int(table.max()) + 1)), width)
        probabilities = are_probabilities(table)
        return cls(("labels" if whole else "probabilities") if probabilities else "logits", max(2, width), width)

    def logits(self, table: Tensor) -> Tensor:
        """Probabilities give their logarithms, and labels come back one-hot."""
        if table.shape[1] != self.width:
            raise QuerybenchError(f"The model gave {self.width} scores for an image, and now {table.shape[1]}.")
        if self.kind == "labels" and self.width == 1:
            if not torch.isin(table.double(), torch.arange(self.classes, device=table.device)).all():
                raise QuerybenchError(
                    f"The model answered with a label outside 0 to {self.classes - 1}. "
                    "Give the number of its classes with --classes."
                )
            return functional.one_hot(table[:, 0].long(), self.classes).float()
        if self.kind == "probabilities":
            if ((table < 0) | (table > 1 + SUM_TOLERANCE)).any():
                raise QuerybenchError(f"The model's scores looked like probabilities, but are not. {ONLY_SCORES}")
            both = table.double() if self.width > 1 else torch.cat([1 - table.double(), table.double()], 1)
            return both.clamp(min=SMALLEST_PROBABILITY).log().float()
        logits = table.float() if self.width > 1 else functional.pad(table.float(), (1, 0))
        # The logarithm of a probability that was rounded to zero.
        return logits.masked_fill(logits.isneginf(), np.log(SMALLEST_PROBABILITY))
