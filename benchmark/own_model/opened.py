"""A model that is ready to be asked, whatever form it came in."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.benchmark.records.format import Grade, Ingredient
from querybench.methods.services.scoring import ScoringService
from querybench.models.classifier import Classifier, Preprocessing


@dataclass(frozen=True, kw_only=True)
class Opened:
    call: Callable[[Tensor], object]  # takes pixels in [0, 1], as `dtype`
    ingredient: Ingredient
    dtype: torch.dtype = torch.float32
    channels: int | None = None  # this and the size are None where the model does not say
    size: tuple[int, int] | None = None
    classes: int | None = None  # likewise
    preprocessing: Preprocessing | None = None  # how to bring a photograph to that size, if the model says
    has_weights: bool = False  # Its checksum covers them.
    fixed_batch: int = 1  # It is shown a multiple of this many images.
    class_names: Sequence[str] = ()  # in the order of its scores, if the model says
    service: ScoringService | None = None  # which counts for itself, as it may send an image again

    @property
    def registered(self) -> bool:
        return isinstance(self.call, Classifier)


def describe_opened(name: str, source: str, *identity: str) -> Ingredient:
    checksum = hashlib.sha256(" ".join(identity).encode(errors="surrogateescape")).hexdigest()
    return Ingredient(name=name, title=name, source=source, grade=Grade.STAND_IN, checksum=f"sha256:{checksum}")
