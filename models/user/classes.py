"""Matches the labels of a user's images with the classes of the model."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from querybench.models.errors import QuerybenchError
from querybench.models.user.label_file import read_text
from querybench.models.user.offer import Offer, plain
from querybench.models.user.outputs import MAX_CLASSES

IMAGENET_CLASSES = 1_000
NAME_THEM = "Use class numbers, or give --classes a file with the model's class names in order, one to a line."


def read_classes(given: int | str | os.PathLike[str] | Sequence[str] | None) -> tuple[int | None, Sequence[str]]:
    """How many classes the user says there are, and their names."""
    if given is None:
        return None, ()
    if isinstance(given, int) or (isinstance(given, str) and given.isdecimal()):
        count, names = int(given), []
    else:
        lines = read_text(Path(given).expanduser()).splitlines() if isinstance(given, str | os.PathLike) else given
        names = [line.strip() for line in lines if line.strip()]
        count = len(names)
    if not 2 <= count <= MAX_CLASSES:
        raise QuerybenchError(
            f"Give --classes a number from 2 to {MAX_CLASSES:,}, or a file with their names in order, one to a line."
        )
    return count, names


def classes_in(offer: Offer) -> int:
    """The fewest classes that the labels allow."""
    numbers = [label for label in offer.labels or () if isinstance(label, int)]
    return min(MAX_CLASSES, max(2, max(numbers) + 1 if len(numbers) == len(offer) else len(offer.class_names)))


@dataclass(frozen=True)
class Numbering:
    """One way to match the labels with the model's classes."""

    labels: list[int] | None
    class_names: Sequence[str]
    rule: str = ""  # in words, such as "the names in the order of torchvision's ImageFolder"


def numberings_of(offer: Offer, classes: int, names: Sequence[str]) -> list[Numbering]:
    """Each that the usual rules give, the likeliest first. If there are several, accuracy must decide."""
    return [Numbering(*_number_labels(offer, classes, names))]


def _number_labels(offer: Offer, classes: int, names: Sequence[str]) -> tuple[list[int] | None, Sequence[str]]:
    """The labels as the model's class numbers, and the names of its classes if they are known."""
    if offer.labels is None:
        return None, names
    numbers = [label for label in offer.labels if isinstance(label, int)]
    if len(numbers) == len(offer) and not any(str(number) in names for number in set(numbers)):
        for name, number in zip(offer.names, numbers, strict=True):
            if not 0 <= number < classes:
                hint = "If the labels count from 1, take 1 off each" if min(numbers) >= 1 else "Check the labels"
                raise QuerybenchError(
                    f"Image {name} has the label {number}, but the model's classes are 0 to {classes - 1}. {hint}."
                )
        return numbers, names

    if numbers and not names:
        position = next(position for position, label in enumerate(offer.labels) if not isinstance(label, int))
        raise QuerybenchError(
            f"Image {offer.names[position]} has the label {offer.labels[position]!r}, where others have "
            f"numbers. {NAME_THEM}"
        )
    names = names or _implied_names(offer, classes)
    index = {plain(name): number for number, name in enumerate(names)} | {name: n for n, name in enumerate(names)}
    labels = [index.get(str(label), index.get(plain(str(label)), -1)) for label in offer.labels]
    if -1 in labels:
        position = labels.index(-1)
        raise QuerybenchError(
            f"Image {offer.names[position]} has the label {offer.labels[position]!r}, which is not among the model's "
            f"classes. {NAME_THEM}"
        )
    return labels, names


def _implied_names(offer: Offer, classes: int) -> Sequence[str]:
    if classes == IMAGENET_CLASSES and all(re.fullmatch(r"n\d{8}", name) for name in offer.class_names):
        from timm.data.imagenet_info import ImageNetInfo  # Slow, and most runs never need it.

        wordnet_ids: list[str] = ImageNetInfo().label_names()
        return wordnet_ids
    if len(offer.class_names) != classes:
        shown = ", ".join(map(repr, offer.class_names[:12]))
        raise QuerybenchError(
            f"The model has {classes:,} classes, but {offer.title} names {len(offer.class_names):,} ({shown}), so "
            f"their order is unknown. {NAME_THEM}"
        )
    return offer.class_names
