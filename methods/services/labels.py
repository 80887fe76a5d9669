"""Gives each label that a service names its column. That never depends on the order in which the labels turn up."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from querybench.models.user.classes import IMAGENET_CLASSES
from querybench.models.user.offer import plain


class UnknownLabelError(LookupError):
    """Its argument is the label, as the service wrote it."""


class Labels:
    """The user's names, or the numbers below the user's count. With neither, they are ImageNet's."""

    def __init__(self, count: int | None = None, names: Sequence[str] = ()) -> None:
        self.count, self.names, self._given = count or IMAGENET_CLASSES, names, bool(count)

    def row(self, scores: Iterable[tuple[object, float]]) -> NDArray[np.float64]:
        """A class that is left out gets exactly 0. Classes that share a name share the first one's column."""
        row = np.zeros(self.count)
        for label, score in scores:
            column = self._column(str(label))
            row[column] = np.maximum(row[column], score)
        return row

    @cached_property
    def _columns(self) -> dict[str, int]:
        if self.names:
            return _index([self.names, [plain(_spaced(name)) for name in self.names]])
        return _imagenet_columns() if self.count == IMAGENET_CLASSES else {}

    def _column(self, label: str) -> int:
        for spelling in (label, _spaced(label), plain(_spaced(label))):
            if spelling in self._columns:
                return self._columns[spelling]
        # These stand for a class that the service has no name for. They are no column if any name is a number.
        number = re.fullmatch(r"(?:LABEL_)?(\d{1,6})", label)
        if number and self._given and int(number[1]) < self.count and not any(map(str.isdecimal, self.names)):
            return int(number[1])
        raise UnknownLabelError(label)


def _spaced(name: str) -> str:
    return name.replace("_", " ").strip()


def _index(spellings: Sequence[Sequence[str]]) -> dict[str, int]:
    """An earlier list wins, and within it an earlier class."""
    return {name: column for names in reversed(spellings) for column, name in reversed(list(enumerate(names)))}


@cache
def _imagenet_columns() -> dict[str, int]:
    """Hugging Face gives all of WordNet's words for a class, TorchServe the first, and older servers its id as well."""
    from timm.data.imagenet_info import ImageNetInfo  # Slow, and most runs never need it.

    ids, words = (info := ImageNetInfo()).label_names(), list(info.label_descriptions())
    both = [f"{one} {other}" for one, other in zip(ids, words, strict=True)]
    return _index([ids, words, both, [each.partition(",")[0] for each in words]])
