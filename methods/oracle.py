"""An attack's only door to the target. It counts for each image and enforces the budget."""

from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.targets.target import Target
from querybench.methods.vocabulary import Access, Counting
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True)
class Ledger:
    """The counts of every image in a run."""

    budget: int
    counting: Counting
    queries: Tensor  # by the paper's rule
    calls: Tensor  # every image that the target looked at
    exhausted: Tensor  # a request was refused or the attack gave up, so the image has failed

    @classmethod
    def open(cls, images: int, budget: int, counting: Counting, device: torch.device) -> "Ledger":
        zeros = torch.zeros(images, dtype=torch.long, device=device)
        return cls(budget, counting, zeros, zeros.clone(), zeros.bool())

    @property
    def spent(self) -> Tensor:
        return self.queries if self.counting == "paper" else self.calls

    def spend(self, rows: Tensor, wanted: Tensor, *, queries: int, calls: int) -> Tensor:
        """Book a request for the `wanted` ones among `rows`, and return which of them could afford it."""
        cost = queries if self.counting == "paper" else calls
        self.exhausted[rows] = exhausted = self.exhausted[rows] | (wanted & (self.spent[rows] > self.budget - cost))
        granted = wanted & ~exhausted
        self.queries.index_add_(0, rows, queries * granted)
        self.calls.index_add_(0, rows, calls * granted)
        return granted


class Oracle:
    """Answers for the images of one batch.

    `points` has one row for each image: one point (batch, C, H, W) or several (batch, probes, C, H, W). They need not
    lie in the ball or in [0, 1]. Rows outside the mask `where` are neither asked nor charged, and their answers are
    meaningless. So are those of an image that cannot afford the request: it is `exhausted`, and ends as a failure.
    A `free` request is a success check that the paper does not charge. It still counts as a call.
    """

    def __init__(self, target: Target, classes: int, ledger: Ledger, rows: Tensor, access: Access) -> None:
        self._target, self.classes, self._ledger, self._rows, self._access = target, classes, ledger, rows, access

    @property
    def counting(self) -> Counting:
        return self._ledger.counting

    @property
    def remaining(self) -> Tensor:
        return self._ledger.budget - self._ledger.spent[self._rows]

    @property
    def exhausted(self) -> Tensor:
        return self._ledger.exhausted[self._rows]

    def scores(self, points: Tensor, *, where: Tensor | None = None, free: bool = False) -> Tensor:
        if self._access != "scores":
            raise QuerybenchError('This attack is label-only but asked for scores. Declare access="scores".')
        return self._ask(points, where, free)

    def labels(self, points: Tensor, *, where: Tensor | None = None, free: bool = False) -> Tensor:
        return self._ask(points, where, free).argmax(-1)

    def charge(self, where: Tensor) -> None:
        """Pay one query for the answer to a free check, which the attack goes on to use."""
        self._ledger.spend(self._rows, where, queries=1, calls=0)

    def give_up(self, where: Tensor) -> None:
        """End these images as failures, whatever is left of their budget."""
        self._ledger.exhausted[self._rows] |= where

    def _ask(self, points: Tensor, where: Tensor | None, free: bool) -> Tensor:
        if len(points) != len(self._rows):
            raise QuerybenchError(f"The attack sent {len(points)} rows for a batch of {len(self._rows)}. Use `where`.")
        probes = points.shape[1:-3]
        wanted = torch.ones_like(self._rows, dtype=torch.bool) if where is None else where
        logits = points.new_zeros(len(points), *probes, self.classes)
        affordable = self._ledger.spend(self._rows, wanted, queries=0 if free else probes.numel(), calls=probes.numel())
        # As indices, because each use of a mask makes the host wait for a GPU.
        if len(granted := affordable.nonzero().flatten()):
            owners = self._rows[granted, None].expand(-1, probes.numel()).flatten()
            answers = self._target(points.index_select(0, granted).flatten(end_dim=-4), owners)
            logits[granted] = answers.view(-1, *probes, self.classes)
            if self._target.resends is not None:
                self._ledger.calls.index_add_(0, owners, self._target.resends)
        return logits
