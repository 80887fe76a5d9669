"""How a classifier is trained: SGD with momentum on the cross-entropy of shifted and mirrored images."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class StepDecay:
    epochs: tuple[int, ...]
    factor: float

    def __call__(self, epoch: float, total: float) -> float:
        return self.factor ** sum(epoch >= milestone for milestone in self.epochs)


@dataclass(frozen=True)
class CosineDecay:
    def __call__(self, epoch: float, total: float) -> float:
        return (1 + math.cos(math.pi * epoch / total)) / 2


@dataclass(frozen=True)
class OneCycle:
    peak: float = 0.2  # share of the training that the rate rises for

    def __call__(self, epoch: float, total: float) -> float:
        return min(epoch / total / self.peak, (1 - epoch / total) / (1 - self.peak))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int
    schedule: StepDecay | CosineDecay | OneCycle
    weight_decay: float
    learning_rate: float = 0.1
    momentum: float = 0.9
    nesterov: bool = False
    batch_size: int = 128
    max_shift: int = 4  # pixels
    stored_as_half: bool = False  # halves the file; the weights are float32 again once loaded
