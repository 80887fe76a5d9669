"""Watches a training without any real image. After each period it keeps the substitute and looks for collapse."""

from bisect import bisect
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from tqdm import tqdm

from querybench.models.storage import staged
from querybench.models.training.history import Period
from querybench.models.training.recipe import PERIODS

PATIENCE = 3  # collapsed periods in a row


class CollapseError(Exception):
    """Training is not worth going on with."""


class Monitor:
    def __init__(self, substitute: nn.Module, classes: int, ends: list[int], folder: Path, *, stops: bool) -> None:
        """`ends` has the steps done by the end of each period. With `stops`, a lasting collapse ends the training."""
        self._substitute, self._folder = substitute, folder
        self._ends, self._stops = ends, stops
        # For each period: how often the target gave each class, and how often the substitute had given it too.
        self.counts = torch.zeros(PERIODS, 2, classes, dtype=torch.long)

    def __call__(self, step: int, images: Tensor, labels: Tensor, guesses: Tensor) -> None:
        index, classes = bisect(self._ends, step), self.counts.shape[2]
        for counts, counted in zip(self.counts[index], (labels, labels[labels == guesses]), strict=True):
            counts += counted.bincount(minlength=classes).cpu()
        if step + 1 not in self._ends:
            return
        tensors = self._substitute.state_dict() | {"generated": images[:: max(1, len(images) // classes)]}
        with staged(self._path(index)) as draft:
            draft.write_bytes(save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}))
        if not self._stops:
            return
        periods = self.periods()
        if periods[-1].collapsed:
            tqdm.write(f"The generator has collapsed: the target gives {periods[-1].commonest:.0f} % of it one label.")
        if len(periods) >= PATIENCE and all(period.collapsed for period in periods[-PATIENCE:]):
            raise CollapseError

    def periods(self) -> list[Period]:
        answers, agreed = self.counts[self.counts.flatten(1).any(1)].unbind(1)
        queries = answers.sum(1)
        columns = queries.cumsum(0), 100 * agreed.sum(1) / queries, 100 * answers.amax(1) / queries
        return [
            Period(queries=so_far, agreement=round(agreement, 2), commonest=round(commonest, 2))
            for so_far, agreement, commonest in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def restore(self, index: int) -> Tensor:
        """Give the substitute its weights from the end of a period, and return what was generated then."""
        tensors = load_file(self._path(index))
        generated = tensors.pop("generated")
        self._substitute.load_state_dict(tensors)
        return generated

    def _path(self, index: int) -> Path:
        return self._folder / f"period-{index}.safetensors"
