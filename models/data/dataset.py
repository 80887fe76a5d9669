"""A user's images and labels. The images are read only when their turn comes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from querybench.models.data.text import Label

BY_CLASS = "one from each class in turn, with the classes in a fixed shuffled order"
SHUFFLED = "in a fixed shuffled order"


@dataclass(frozen=True, kw_only=True)
class UserDataset:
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
    groups = [members[label] for label in random.permutation(sorted(members)).tolist()]
    placed = [(turn, number, each) for number, group in enumerate(groups) for turn, each in enumerate(group)]
    return [position for _, _, position in sorted(placed)], BY_CLASS


def spread(count: int, few: int) -> range:
    """So many positions, from all over."""
    return range(0, count, max(1, count // few))[:few]
