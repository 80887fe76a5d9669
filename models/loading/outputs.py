"""Reads a model's rows of numbers as logits, probabilities or labels, and turns them into logits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from querybench.models.errors import QuerybenchError
from querybench.models.loading.unwrapping import ONLY_SCORES

Kind = Literal["logits", "probabilities", "labels"]

NO_ANSWER = -1  # the label of a tie or an abstention
SMALLEST_PROBABILITY = 1e-300
MAX_CLASSES = 100_000
SUM_TOLERANCE = 0.02  # bfloat16 has two and a half digits
ROUGH_SUM_TOLERANCE = 0.25  # for probabilities with one decimal, or with noise


def are_probabilities(table: Tensor) -> bool:
    in_range = bool(((table >= 0) & (table <= 1)).all())
    return in_range and (table.shape[1] == 1 or bool(((table.double().sum(1) - 1).abs() <= SUM_TOLERANCE).all()))


def _are_rough_probabilities(table: Tensor) -> bool:
    """Zeros stand for what was rounded away or left out, so a row that has some may fall short of 1."""
    excess = table.double().sum(1) - 1
    fitting = (excess <= ROUGH_SUM_TOLERANCE) & ((excess >= -ROUGH_SUM_TOLERANCE) | (table == 0).any(1))
    return bool(((table >= 0) & (table <= 1)).all()) and (table.shape[1] == 1 or bool(fitting.double().mean() >= 0.75))


@dataclass(frozen=True)
class OutputSpec:
    kind: Kind
    classes: int
    width: int  # of the model's own rows
    abstain: int | None = None  # a class, or a bare label that is none

    @classmethod
    def of(cls, table: Tensor, classes: int | None = None, fewest: int = 2, abstain: int | None = None) -> "OutputSpec":
        """From the answers to varied images. The two counts of classes matter only where those are bare labels."""
        if table.isnan().any():
            raise QuerybenchError(
                "The model returned NaN. Check its weights and preprocessing. To abstain, give a row of equal scores."
            )
        width, whole = table.shape[1], bool((table.double() % 1 == 0).all())
        if width == 1 and whole:
            largest = max({int(label) for label in table[:, 0].tolist()} - {abstain}, default=0)
            return cls("labels", classes or max(fewest, min(MAX_CLASSES, largest + 1)), width, abstain)
        kind: Kind = ("labels" if whole else "probabilities") if _are_rough_probabilities(table) else "logits"
        if abstain is not None and not (width > 2 and 0 <= abstain < width):
            raise QuerybenchError(
                f"The model gives scores for the classes 0 to {max(2, width) - 1}, so --abstain must be one of those, "
                "and leave two others. A row of equal scores counts as an abstention without that option."
            )
        return cls(kind, max(2, width), width, abstain)

    def logits(self, table: Tensor) -> Tensor:
        """Probabilities give their logarithms, labels come back one-hot, and an abstention is a row of equals."""
        if table.shape[1] != self.width:
            raise QuerybenchError(f"The model gave {self.width} scores for an image, and now {table.shape[1]}.")
        if self.kind == "labels" and self.width == 1:
            return self._one_hot(table.double())
        logits = self._scores(table)
        if self.abstain is None:
            return logits
        # As the runner-up, that class would draw an attack toward an answer that is no success.
        declines = torch.arange(self.classes, device=logits.device) == self.abstain
        others = logits.where(~declines, logits.amin(1, keepdim=True))
        abstains = logits[:, [self.abstain]] >= logits.amax(1, keepdim=True)
        return others - others.detach() * abstains  # Zeros, through which the gradient still passes.

    def _one_hot(self, labels: Tensor) -> Tensor:
        answered = labels != (torch.nan if self.abstain is None else self.abstain)
        rows = (labels == torch.arange(self.classes, device=labels.device)) & answered
        if (unknown := answered & ~rows.any(1, keepdim=True)).any():
            label = f"{float(labels[unknown][0]):g}"
            raise QuerybenchError(
                f"The model answered with the label {label}, which is outside 0 to {self.classes - 1}. Give the "
                f"number of its classes with --classes, or if it declines by that label, pass --abstain={label}."
            )
        return rows.float()

    def _scores(self, table: Tensor) -> Tensor:
        if self.kind == "probabilities":
            least, most = (-ROUGH_SUM_TOLERANCE, ROUGH_SUM_TOLERANCE) if self.width > 1 else (0, SUM_TOLERANCE)
            if ((table < least) | (table > 1 + most)).any():
                raise QuerybenchError(f"The model's scores looked like probabilities, but are not. {ONLY_SCORES}")
            both = table.double() if self.width > 1 else torch.cat([1 - table.double(), table.double()], 1)
            return both.clamp(min=SMALLEST_PROBABILITY).log().float()
        logits = table.float() if self.width > 1 else functional.pad(table.float(), (1, 0))
        # The logarithm of a probability that was rounded to zero.
        return logits.masked_fill(logits.isneginf(), np.log(SMALLEST_PROBABILITY))


def labels_of(logits: Tensor) -> Tensor:
    best = logits.topk(2)
    return best.indices[:, 0].masked_fill(best.values[:, 0] == best.values[:, 1], NO_ANSWER)
