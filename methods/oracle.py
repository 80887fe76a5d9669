"""An attack's only way to the target. It counts for each image and enforces the budget."""

from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.targets.target import Asking
from querybench.methods.vocabulary import Access, Counting
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True)
class Ledger:
    """What each image of a run has spent of its budget."""

    budget: int
    counting: Counting
    queries: Tensor  # by the paper's rule
    calls: Tensor  # every point that the target answered
    refused: Tensor  # A request did not fit into what was left.
    gave_up: Tensor

    @classmethod
    def open(cls, images: int, budget: int, counting: Counting, device: torch.device) -> "Ledger":
        zeros = torch.zeros(images, dtype=torch.long, device=device)
        return cls(budget, counting, zeros, zeros.clone(), zeros.bool(), zeros.bool())

    @property
    def spent(self) -> Tensor:
        return self.queries if self.counting == "paper" else self.calls

    @property
    def stopped(self) -> Tensor:
        return self.refused | self.gave_up

    def spend(self, rows: Tensor, wanted: Tensor, *, queries: Tensor | int, calls: Tensor | int) -> Tensor:
        """Book a request for the `wanted` ones among `rows`, and return which of them could afford it."""
        asking = wanted & ~self.stopped[rows]
        granted = asking & (self.budget - self.spent[rows] >= (queries if self.counting == "paper" else calls))
        self.refused[rows] |= asking ^ granted
        self.queries.index_add_(0, rows, queries * granted)
        self.calls.index_add_(0, rows, calls * granted)
        return granted


class Oracle:
    """Answers for the images of one batch.

    `points` has one row for each image: one point (batch, C, H, W) or several (batch, probes, C, H, W). They need not
    lie in the ball or in [0, 1]. `where` masks images, or single probes. What it leaves out is neither asked nor
    charged, and gets a meaningless answer. So does an image that cannot afford the request: it is then `exhausted`.
    A `free` request is a success check that the paper does not charge. It still counts as a call.
    """

    def __init__(self, ask: Asking, classes: int, ledger: Ledger, rows: Tensor, access: Access) -> None:
        self._target, self.classes, self._ledger, self._rows, self._access = ask, classes, ledger, rows, access

    @property
    def counting(self) -> Counting:
        return self._ledger.counting

    @property
    def remaining(self) -> Tensor:
        return self._ledger.budget - self._ledger.spent[self._rows]

    @property
    def exhausted(self) -> Tensor:
        """Which images get no more answers, as a request was refused or the attack gave up."""
        return self._ledger.stopped[self._rows]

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
        self._ledger.gave_up[self._rows] |= where & ~self.exhausted

    def _ask(self, points: Tensor, where: Tensor | None, free: bool) -> Tensor:
        if len(points) != len(self._rows):
            raise QuerybenchError(f"The attack sent {len(points)} rows for a batch of {len(self._rows)}. Use `where`.")
        probes = points.shape[1:-3].numel()
        wanted = torch.ones_like(self._rows, dtype=torch.bool) if where is None else where
        wanted = wanted.reshape(len(points), -1).expand(-1, probes)
        calls = wanted.sum(1)
        granted = self._ledger.spend(self._rows, calls > 0, queries=0 if free else calls, calls=calls)
        # As indices, because each use of a mask makes the host wait for a GPU.
        flat, (owners, places) = points.flatten(end_dim=-4), (wanted & granted[:, None]).nonzero(as_tuple=True)
        if len(owners) == len(flat):
            return self._target(flat.detach(), self._rows[owners]).reshape(*points.shape[:-3], self.classes).clone()
        logits = points.new_zeros(len(flat), self.classes)
        if len(asked := owners * probes + places):
            logits[asked] = self._target(flat.index_select(0, asked), self._rows[owners])
        return logits.view(*points.shape[:-3], self.classes)
