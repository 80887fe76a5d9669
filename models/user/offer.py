"""The images that a user offers for attack, which are read only when their turn comes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
from torch import Tensor

Label = int | str  # a class's number or its name

BY_CLASS = "one from each class in turn, with the classes in a fixed shuffled order"
SHUFFLED = "in a fixed shuffled order"


@dataclass(frozen=True, kw_only=True)
class Offer:
    title: str
    names: Sequence[str]  # of the images, for the user to find them by
    read: Callable[[int], Tensor]  # (1 or 3, height, width); 8-bit, or in [0, 1]
    labels: Sequence[Label] | None
    class_names: Sequence[str] = ()  # by number, where the labels are numbers and their source names them
    spellings: Sequence[str] = ()  # of the classes, where the labels were text; in no order, and some may lack images
    own_order: str | None = None  # how it is mixed already, if it is
    columns: Mapping[str, Sequence[Label]] = field(default_factory=dict)  # others of its table, by `plain` heading
    is_part: bool = False  # Its source has more images, which would cost too much to read.
    is_standard: bool = False  # one of the named datasets, whose class numbers all models share
    is_bundled_sample: bool = False
    remarks: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.names)


def mixed_order(count: int, labels: Sequence[int] | None) -> tuple[list[int], str]:
    """The positions of the images in the order of attack, and that order in words. It does not depend on the seed."""
    random = np.random.RandomState(0)  # NumPy keeps this generator's stream as it is for ever.
    if labels is None:
        return random.permutation(count).tolist(), SHUFFLED
    members = defaultdict(list)
    for position, label in enumerate(labels):
        members[label].append(position)
    rounds = _in_turn([members[label] for label in random.permutation(sorted(members)).tolist()])
    return rounds, BY_CLASS


def _in_turn(groups: list[list[int]]) -> list[int]:
    placed = [(turn, number, item) for number, group in enumerate(groups) for turn, item in enumerate(group)]
    return [item for _, _, item in sorted(placed)]


def natural_key(name: str) -> list[tuple[str, int]]:
    """Sorts 2.png before 10.png."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [(text, int(number)) for text, number in zip_longest(parts[::2], parts[1::2], fillvalue="-1")]


def as_label(text: str) -> Label:
    """Spreadsheets and NumPy write the number 3 as 3.0, 3,00 or 3.000e+00 too."""
    number = re.fullmatch(r"'?([+-]?\d{1,15}(?:\.\d*)?(?:e[+-]0?\d)?)(?:,00?)?", text.strip(), re.IGNORECASE)
    return int(float(number[1])) if number and float(number[1]).is_integer() else text.strip()


def spellings_in(texts: Iterable[str]) -> list[str]:
    """One for each label, as 3 and 3.0 are the same."""
    return list({as_label(text): text for text in dict.fromkeys(texts)}.values())


def storable(name: str) -> str:
    """A file's name need not be valid Unicode, which JSON cannot hold."""
    return name.encode(errors="replace").decode()


def plain(name: str) -> str:
    """Without the differences that people do not see or mean."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def bare(name: str) -> str:
    """Its letters and digits alone, so that `True Label` is `true_label`."""
    return re.sub(r"[\W_]", "", plain(name))
