"""The switch between an attack as its authors released it, which table cells need, and as a user's model needs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor
from torch.nn import functional

from querybench.methods.attack import Attack, Batch, StateT
from querybench.methods.geometry import pixel_count
from querybench.methods.threat import Threat, cross_entropy

TILES = 50  # along a side, as the authors of Bandits and P-RGF have it for ImageNet


@dataclass(frozen=True, kw_only=True)
class Correctable(Attack[StateT]):
    """Once mended, its probes stay in [0, 1] and its loss cannot saturate. Its module lists what else changes."""

    mended: bool = field(default=False, metadata={"later": True})

    @classmethod
    def suited_to(cls, threat: Threat, shape: Sequence[int]) -> Self:
        return replace(cls.as_published("", threat), mended=True, **cls.suited_settings(threat, shape))

    @classmethod
    def suited_settings(cls, threat: Threat, shape: Sequence[int]) -> dict[str, Any]:
        """Those that differ from the published ones."""
        return {}

    def clipped(self, probes: Tensor) -> Tensor:
        return probes.clamp_(0, 1) if self.mended else probes

    def loss(self, batch: Batch, logits: Tensor) -> Tensor:
        """The cross-entropy, or the log-odds against the class, which rank points alike and never round to zero."""
        if not self.mended:
            return cross_entropy(logits, batch.classes)
        log_odds = batch.threat.log_odds(logits, batch.classes)
        return -log_odds if batch.threat.targeted else log_odds

    def dimensions(self, batch: Batch) -> int:
        """Of the space that `random_directions` spans."""
        channels, height, width = batch.clean.shape[1:]
        return channels * min(height, TILES) * min(width, TILES) if self.mended else pixel_count(batch.clean)

    def random_directions(self, batch: Batch, *counts: int, where: Tensor | None = None) -> Tensor:
        """Noise of variance 1. On a large image it is constant over tiles, as gradients nearly are."""
        if self.dimensions(batch) == pixel_count(batch.clean):
            return batch.noise.normal(*counts, where=where)
        channels, *sides = batch.clean.shape[1:]
        tiles = batch.noise.lots(*counts, channels, *(min(side, TILES) for side in sides), where=where)
        enlarged: Tensor = functional.interpolate((tiles.flatten(end_dim=-4) - 0.5) * math.sqrt(12), sides)
        return enlarged.view(*tiles.shape[:-2], *sides)
