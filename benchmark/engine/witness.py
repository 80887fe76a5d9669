"""Sees every answer that an attack gets, and keeps what fooled the target, whatever the attack makes of it."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from querybench.methods.geometry import PIXELS
from querybench.methods.targets.journal import digests

CURVE_STEP = 0.95  # A curve keeps a point each time that the distance has fallen to this share, and its last.


@dataclass
class Witness:
    """All is by the row of an image. Distances are in the threat's norm, and points outside [0, 1] have none."""

    curves: dict[int, list[tuple[int, float]]] = field(default_factory=dict)  # after so many calls, the least distance
    fooling: dict[int, list[int]] = field(default_factory=dict)  # digests; asking a randomised target again is no proof

    def note(self, points: Tensor, rows: Tensor, distances: Tensor, calls: Tensor, *, randomised: bool) -> None:
        """`points` have fooled the target."""
        distances = distances.where((points.amin(PIXELS) >= 0) & (points.amax(PIXELS) <= 1), torch.inf)
        owners, seen = rows.tolist(), defaultdict(list)
        for row, distance, count in zip(owners, distances.tolist(), calls.tolist(), strict=True):
            seen[row].append((distance, count))
        for row, found in seen.items():
            (distance, count), curve = min(found), self.curves.get(row, [])
            if distance < (curve[-1][1] if curve else torch.inf):
                slight = len(curve) > 1 and curve[-1][1] > CURVE_STEP * curve[-2][1]
                self.curves[row] = [*curve[: -1 if slight else None], (count, distance)]
        for row, digest in zip(owners, digests(points), strict=True) if randomised else ():
            self.fooling.setdefault(row, []).append(digest)

    def saw_fooling(self, points: Tensor, rows: Tensor) -> Tensor:
        pairs = zip(rows.tolist(), digests(points), strict=True)
        return torch.tensor([digest in self.fooling.get(row, ()) for row, digest in pairs], device=rows.device)

    def forget(self, row: int) -> None:
        for kept in (self.curves, self.fooling):
            kept.pop(row, None)
