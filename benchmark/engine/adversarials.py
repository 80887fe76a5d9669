"""Keeps the best of what fooled the target during a search, whatever the attack makes of it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from querybench.benchmark.engine.client.cache import digests
from querybench.methods.geometry import in_unit_range
from querybench.methods.oracle import Counts

CURVE_STEP = 0.95  # A curve keeps a point each time that the distance has fallen to this share, and its last.


@dataclass
class Adversarials:
    """All is by the row of an image. Distances are in the threat's norm, and points outside [0, 1] have none."""

    curves: dict[int, list[tuple[int, float]]] = field(default_factory=dict)  # after so many calls, the least distance
    fooling: dict[int, dict[int, float]] = field(default_factory=dict)  # by digest, the share of answers that did
    tries: dict[int, int] = field(default_factory=dict)  # how many points were put to the test of repetition

    def measure(self, points: Tensor, rows: Tensor, distances: Tensor, calls: Counts) -> None:
        distances = distances.where(in_unit_range(points), torch.inf)
        for distance, row in sorted(zip(distances.tolist(), rows.tolist(), strict=True)):
            curve = self.curves.get(row, [])
            if distance < (curve[-1][1] if curve else torch.inf):
                slight = len(curve) > 1 and curve[-1][1] > CURVE_STEP * curve[-2][1]
                self.curves[row] = [*curve[: -1 if slight else None], (int(calls[row]), distance)]

    def keep(self, points: Tensor, rows: Tensor, shares: Tensor | None = None) -> None:
        found = [1.0] * len(rows) if shares is None else shares.tolist()
        for row, digest, share in zip(rows.tolist(), digests(points), found, strict=True):
            self.fooling.setdefault(row, {})[digest] = share

    def shares(self, points: Tensor, rows: Tensor) -> Tensor:
        """Zero for a point that was not kept."""
        pairs = zip(rows.tolist(), digests(points), strict=True)
        return torch.tensor([self.fooling.get(row, {}).get(digest, 0.0) for row, digest in pairs], device=rows.device)

    def count_try(self, rows: Tensor) -> Tensor:
        counts = {row: self.tries.get(row, 0) + 1 for row in rows.tolist()}
        self.tries |= counts
        return rows.new_tensor(list(counts.values()))

    def forget(self, row: int) -> None:
        for kept in (self.curves, self.fooling, self.tries):
            kept.pop(row, None)
