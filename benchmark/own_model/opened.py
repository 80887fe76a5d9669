"""A model that is ready to be asked, whatever form it came in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL.Image import Image
from torch import Tensor

from querybench.benchmark.records.format import Grade, Ingredient
from querybench.methods.services.scoring import ScoringService
from querybench.models.classifier import Classifier, Preprocessing
from querybench.models.storage import text_checksum
from querybench.models.user.declared import Input


@dataclass(frozen=True, kw_only=True)
class Opened(Input):
    call: Callable[[Tensor], object]  # takes a batch of images, as `dtype`
    ingredient: Ingredient
    classes: int | None = None  # if the model says
    preprocessing: Preprocessing | None = None  # how to bring a photograph to its size, if the model says
    pipeline: Callable[[Image], Tensor] | None = None  # or its own code for that, which every image goes through
    has_weights: bool = False  # Its checksum covers them.
    has_code: bool = False  # It covers all of that too.
    class_names: Sequence[str] = ()  # in the order of its scores, if the model says
    service: ScoringService | None = None  # which counts for itself, as it may send an image again

    @property
    def registered(self) -> bool:
        """Whether it came by name. It is then a known function of its weights, with its preprocessing inside."""
        return isinstance(self.call, Classifier)


def describe_opened(name: str, source: str, *identity: str) -> Ingredient:
    return Ingredient(name=name, title=name, source=source, grade=Grade.STAND_IN, checksum=text_checksum(*identity))


def short(checksum: str) -> str:
    """For the name of a file."""
    return checksum[-16:]
