"""A model that is ready to be asked, whatever form it came in."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL.Image import Image
from torch import Tensor

from querybench.benchmark.records.format import Grade, Ingredient
from querybench.methods.services.scoring import ScoringService
from querybench.models.classifier import Classifier, Preprocessing


@dataclass(frozen=True, kw_only=True)
class Opened:
    call: Callable[[Tensor], object]  # takes a batch of images, as `dtype`
    ingredient: Ingredient
    dtype: torch.dtype = torch.float32
    channels: int | None = None  # this and the size are None where the model does not say
    size: tuple[int, int] | None = None
    classes: int | None = None  # likewise
    channels_last: bool | None = None  # likewise
    preprocessing: Preprocessing | None = None  # how to bring a photograph to that size, if the model says
    pipeline: Callable[[Image], Tensor] | None = None  # or its own code for that, which every image goes through
    has_weights: bool = False  # Its checksum covers them.
    fixed_batch: int = 1  # It is shown a multiple of this many images.
    largest_batch: int | None = None
    class_names: Sequence[str] = ()  # in the order of its scores, if the model says
    service: ScoringService | None = None  # which counts for itself, as it may send an image again

    @property
    def registered(self) -> bool:
        """Whether it came by name. It is then a known function of its weights, with its preprocessing inside."""
        return isinstance(self.call, Classifier)


def describe_opened(name: str, source: str, *identity: str) -> Ingredient:
    checksum = hashlib.sha256(" ".join(identity).encode(errors="surrogateescape")).hexdigest()
    return Ingredient(name=name, title=name, source=source, grade=Grade.STAND_IN, checksum=f"sha256:{checksum}")
