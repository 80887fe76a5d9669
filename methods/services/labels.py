"""Gives each label that a service names its column. That never depends on the order in which the labels turn up."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from querybench.models.user.classes import IMAGENET_CLASSES, WORDNET_ID, ClassIndex
from querybench.models.user.offer import plain

NO_CLASS = -1


class UnknownLabelError(LookupError):
    """Its argument is the label, as the service wrote it."""


class Labels:
    """The user's names, or the numbers below the user's count. With neither, they are ImageNet's."""

    def __init__(self, count: int | None = None, names: Sequence[str] = (), abstain: object = None) -> None:
        self.count, self.names, self.given = count or IMAGENET_CLASSES, names, bool(count)
        self._abstain = None if abstain is None else str(abstain).strip()
        self._found: dict[str, int] = {}

    def number(self, label: object) -> int:
        """Of an answer that is only a label. The service may also decline, with a word or a number of its own."""
        try:
            return self._column(str(label))
        except UnknownLabelError:
            if str(label) != self._abstain:
                raise
            return int(str(label)) if re.fullmatch(r"-?\d+", str(label)) else NO_CLASS

    def row(self, scores: Iterable[tuple[object, float]]) -> NDArray[np.float64]:
        """A class that is left out gets exactly 0. Classes that share a name share the first one's column."""
        row = np.zeros(self.count)
        for label, score in scores:
            column = self._column(str(label))
            row[column] = max(row[column], score)
        return row

    @cached_property
    def known_names(self) -> Sequence[str]:
        if self.names or self.count != IMAGENET_CLASSES:
            return self.names
        from timm.data.imagenet_info import ImageNetInfo  # Slow, and most runs never need it.

        info = ImageNetInfo()
        return [f"{wordnet_id} {info.label_name_to_description(wordnet_id)}" for wordnet_id in info.label_names()]

    @cached_property
    def _index(self) -> ClassIndex:
        return ClassIndex(self.known_names)

    def _column(self, label: str) -> int:
        if label not in self._found:
            self._found[label] = self._find(label)
        return self._found[label]

    def _find(self, label: str) -> int:
        if found := self._index.all(label):
            # TorchServe calls a class by its first word, which may be a later word of another class.
            return next(
                (column for column in found if _first_word(self.known_names[column]) == _first_word(label)), found[0]
            )
        # These stand for a class that the service has no name for. They are no column if any name is a number.
        number = re.fullmatch(r"(?:LABEL_)?(\d{1,6})", label)
        if number and self.given and int(number[1]) < self.count and not any(map(str.isdecimal, self.names)):
            return int(number[1])
        raise UnknownLabelError(label)


def _first_word(name: str) -> str:
    return plain(re.sub(WORDNET_ID, "", name).partition(",")[0].replace("_", " "))
