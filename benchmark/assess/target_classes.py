"""The class at which a targeted attack aims each image, and an image of that class to start from."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from querybench.benchmark.engine.select import Candidates, Selection, join_pixels
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.engine.starts import Starts, find_starts
from querybench.benchmark.loading.target import ProbedModel
from querybench.methods.attack import Attack
from querybench.methods.geometry import per_image
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.target import Target
from querybench.models.data.classes import IMAGENET_CLASSES, ClassIndex
from querybench.models.data.dataset import UserDataset
from querybench.models.data.label_map import LabelMap
from querybench.models.data.text import Label, as_label, plain
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError, unknown_name
from querybench.models.loading.outputs import NO_ANSWER, labels_of

RANDOM = "random"
STARTS_TRIED = 5  # for each wanted class
BACKGROUND = re.compile(r"[\W_]*(background|bg|dummy|unused|n/a)[\W_]*", re.IGNORECASE)
LOWEST = 0.1  # of the classes; one that never rises above these is not aimed at


def is_random(target: int | str | None) -> bool:
    return plain(str(target)) == RANDOM


def named_targets(target: int | str, model: ProbedModel, dataset: UserDataset, label_map: LabelMap) -> Tensor:
    """For each image of the dataset, from one class or a column of the label table."""
    names = label_map.class_names
    classes = model.output.classes
    column = dataset.columns.get(plain(str(target)))
    index = ClassIndex(names)

    def number(label: Label) -> int:
        # A column is written as the labels are, which may count from 1.
        found = label_map.class_of(label) if column else None
        found = index.find(label) if found is None else found
        if found is None and len(shared := index.all(label)) > 1:
            raise QuerybenchError(f"The classes {shared} share the name {label!r}. Give the target by its number.")
        if found is None:
            columns = f" The table's columns are {', '.join(dataset.columns)}." if dataset.columns else ""
            fix = f"Give --target a class by its number or its name (see --classes), a column, or random.{columns}"
            raise unknown_name("class" if column else "class or column", str(label), [*names, *dataset.columns], fix)
        if not 0 <= found < classes or found == model.output.abstain:
            besides = ", but for the one that abstains" if found == model.output.abstain else ""
            raise QuerybenchError(f"The target cannot be {label!r}. Use a class from 0 to {classes - 1}{besides}.")
        return found

    given = column or [as_label(str(target))] * len(dataset)
    numbers = {label: number(label) for label in dict.fromkeys(given)}
    return torch.tensor([numbers[label] for label in given])


def check_targets(
    wanted: Tensor, model: ProbedModel, candidates: Candidates, selection: Selection, names: Sequence[str]
) -> None:
    """An attack on a class that the model cannot give would fail, and make it pass for robust."""
    if dead := sorted(set(wanted.tolist()) & _backgrounds(model, names) - _seen(candidates, selection)):
        raise QuerybenchError(
            f"The target, class {dead[0]}, is a background class that the model never gives. Choose another, or if it "
            "does give that class, pass --force."
        )


def chosen_targets(
    model: ProbedModel, candidates: Candidates, selection: Selection, names: Sequence[str], seed: int | None
) -> Tensor:
    """For each image that was selected: the next class that the model can give or, with a `seed`, any other."""
    seen = _seen(candidates, selection)
    real = set(range(model.output.classes)) - {model.output.abstain}
    real -= _backgrounds(model, names) - seen
    likely = real - (_always_lowest(model, seen) - seen)
    choices = torch.tensor(sorted(likely if len(likely) > 1 else real))
    if len(choices) < 2:
        raise QuerybenchError("The model has only one class that it can give, so there is no other to aim at.")
    images = selection.images
    steps = torch.ones_like(images.labels)
    if seed is not None:
        generators = (seeded_generator(seed, "wanted", image) for image in images.ids.tolist())
        steps = torch.stack([torch.randint(1, len(choices), (), generator=each) for each in generators])
    return choices[(torch.searchsorted(choices, images.labels) + steps) % len(choices)]


def choose_starts(
    model: ProbedModel,
    client: Target,
    candidates: Candidates,
    images: Images,
    spec: RunSpec,
    attack: Attack[Any],
    wanted: Tensor,
) -> Starts:
    """Among the attacked images, and a few others of each wanted class that those lack.

    Where there is none, a blend may take one image's budget. If the attack can do without, all blends share that, and
    an image whose blend fails starts from itself.
    """
    lacking = dict.fromkeys(set(wanted.tolist()) - set(images.labels.tolist()), STARTS_TRIED)
    extra = {}
    for image, label in enumerate([] if candidates.labels is None else candidates.labels.tolist()):
        if lacking.get(label):
            extra[image] = label
            lacking[label] -= 1
    pixels = join_pixels([images.pixels, *([candidates.read(torch.tensor([*extra]))] if extra else [])])
    pool = Images(pixels, torch.tensor([*images.labels.tolist(), *extra.values()]), torch.arange(len(pixels)))
    can_do_without = attack.traits.starts_optional and model.output.kind != "labels"

    def calls_for_each(blends: int) -> int:
        return spec.budget // blends if can_do_without else spec.budget

    starts = find_starts(client, pool, images.ids, wanted, spec.seed, model.device, labels_of, calls_for_each)
    if attack.traits.starts_optional and 0 < len(starts.unreached) < len(images):
        is_unreached = torch.isin(wanted, torch.tensor(starts.unreached))
        return replace(starts, pixels=to_unit_range(images.pixels).where(per_image(is_unreached), starts.pixels))
    if starts.unreached:  # As failures, these would make the model pass for robust.
        raise QuerybenchError(
            f"The model puts no image or blend of images in class {starts.unreached[0]}, so the attack has nowhere to "
            "start. Add images of that class to the data, raise --max-queries, or use an attack that needs no start, "
            "such as square."
        )
    return starts


def _seen(candidates: Candidates, selection: Selection) -> set[int]:
    return {*selection.predicted.tolist(), *([] if candidates.labels is None else candidates.labels.tolist())}


def _backgrounds(model: ProbedModel, names: Sequence[str]) -> set[int]:
    """By name, by a score that is fixed below all the others, or as the first of ImageNet's classes and one more."""
    named = {number for number, name in enumerate(names) if BACKGROUND.fullmatch(name)}
    logits = model.probes.logits
    lowest = labels_of(-logits).unique()
    if model.output.kind == "logits" and len(lowest) == 1 and logits[:, lowest].unique().numel() == 1:
        named |= {int(lowest)} - {NO_ANSWER}
    return named | ({0} if model.output.classes == IMAGENET_CLASSES + 1 and not names else set())


def _always_lowest(model: ProbedModel, seen: set[int]) -> set[int]:
    """In the answers to the probe inputs. Where most classes were seen, all others may be the padding of a head."""
    logits = model.probes.logits
    classes = model.output.classes
    unseen = len(set(range(classes)) - seen)
    limits = logits.kthvalue(max(1, int(LOWEST * classes), unseen if 2 * unseen <= classes else 0), keepdim=True).values
    return set((logits <= limits).all(0).nonzero().flatten().tolist())
