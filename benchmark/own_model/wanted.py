"""The class at which a targeted attack aims each image."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from querybench.benchmark.engine.screening import Sample
from querybench.benchmark.own_model.sample import OwnCandidates
from querybench.benchmark.own_model.target import OwnModel
from querybench.methods.randomness import seeded_generator
from querybench.models.errors import QuerybenchError, unknown_name
from querybench.models.user.classes import IMAGENET_CLASSES, ClassIndex
from querybench.models.user.numbering import Numbering
from querybench.models.user.outputs import NO_ANSWER, labels_of
from querybench.models.user.text import Label, as_label, plain

RANDOM = "random"
BACKGROUND = re.compile(r"[\W_]*(background|bg|dummy|unused|n/a)[\W_]*", re.IGNORECASE)
LOWEST = 0.1  # of the classes; one that never rises above these is not aimed at


def is_random(target: int | str | None) -> bool:
    return plain(str(target)) == RANDOM


def named_targets(target: int | str, model: OwnModel, candidates: OwnCandidates, numbering: Numbering) -> Tensor:
    """For each candidate, from one class or a column of the label table."""
    offer, names, classes = candidates.offer, numbering.class_names, model.reading.classes
    column, index = offer.columns.get(plain(str(target))), ClassIndex(names)

    def number(label: Label) -> int:
        # A column is written as the labels are, which may count from 1.
        found = numbering.class_of(label) if column else None
        found = index.find(label) if found is None else found
        if found is None and len(shared := index.all(label)) > 1:
            raise QuerybenchError(f"The classes {shared} share the name {label!r}. Give the target by its number.")
        if found is None:
            columns = f" The table's columns are {', '.join(offer.columns)}." if offer.columns else ""
            fix = f"Give --target a class by its number or its name (see --classes), a column, or random.{columns}"
            raise unknown_name("class" if column else "class or column", str(label), [*names, *offer.columns], fix)
        if not 0 <= found < classes or found == model.reading.abstain:
            besides = ", but for the one that abstains" if found == model.reading.abstain else ""
            raise QuerybenchError(f"The target cannot be {label!r}. Use a class from 0 to {classes - 1}{besides}.")
        return found

    given = column or [as_label(str(target))] * len(offer)
    numbers = {label: number(label) for label in dict.fromkeys(given)}
    return torch.tensor([numbers[given[position]] for position in candidates.positions])


def check_targets(
    wanted: Tensor, model: OwnModel, candidates: OwnCandidates, sample: Sample, names: Sequence[str]
) -> None:
    """An attack on a class that the model cannot give would fail, and make it pass for robust."""
    if dead := sorted(set(wanted.tolist()) & _backgrounds(model, names) - _seen(candidates, sample)):
        raise QuerybenchError(
            f"The target, class {dead[0]}, is a background class that the model never gives. Choose another, or if it "
            "does give that class, pass --force."
        )


def chosen_targets(
    model: OwnModel, candidates: OwnCandidates, sample: Sample, names: Sequence[str], seed: int | None
) -> Tensor:
    """For each image of the sample: the next class that the model can give or, with a `seed`, a random other one."""
    seen, real = _seen(candidates, sample), set(range(model.reading.classes)) - {model.reading.abstain}
    real -= _backgrounds(model, names) - seen
    likely = real - (_always_lowest(model, seen) - seen)
    choices = torch.tensor(sorted(likely if len(likely) > 1 else real))
    if len(choices) < 2:
        raise QuerybenchError("The model has only one class that it can give, so there is no other to aim at.")
    images = sample.images
    steps = torch.ones_like(images.labels)
    if seed is not None:
        generators = (seeded_generator(seed, "wanted", image) for image in images.ids.tolist())
        steps = torch.stack([torch.randint(1, len(choices), (), generator=each) for each in generators])
    return choices[(torch.searchsorted(choices, images.labels) + steps) % len(choices)]


def _seen(candidates: OwnCandidates, sample: Sample) -> set[int]:
    return {*sample.predicted.tolist(), *([] if candidates.labels is None else candidates.labels.tolist())}


def _backgrounds(model: OwnModel, names: Sequence[str]) -> set[int]:
    """By name, by a score that is fixed below all the others, or as the first of ImageNet's classes and one more."""
    named = {number for number, name in enumerate(names) if BACKGROUND.fullmatch(name)}
    logits = model.examined.logits
    lowest = labels_of(-logits).unique()
    if model.reading.kind == "logits" and len(lowest) == 1 and logits[:, lowest].unique().numel() == 1:
        named |= {int(lowest)} - {NO_ANSWER}
    return named | ({0} if model.reading.classes == IMAGENET_CLASSES + 1 and not names else set())


def _always_lowest(model: OwnModel, seen: set[int]) -> set[int]:
    """In the answers to the test questions. Where most classes were seen, all others may be the padding of a head."""
    logits, classes = model.examined.logits, model.reading.classes
    unseen = len(set(range(classes)) - seen)
    limits = logits.kthvalue(max(1, int(LOWEST * classes), unseen if 2 * unseen <= classes else 0), keepdim=True).values
    return set((logits <= limits).all(0).nonzero().flatten().tolist())
