"""Chooses the images to attack from a user's offer. Only those, and one batch, are ever in memory."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.benchmark.engine.starts import Starts, find_starts
from querybench.benchmark.own_model.victim import Victim
from querybench.methods.randomness import Streams
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Offer, mixed_order, storable

FEWEST_SCREENED = 50  # so that the accuracy says something
SCREENED_BEFORE_GIVING_UP = 200
STARTS_TRIED = 5  # for each wanted class
MAX_VALUES = 2**31  # of all the images to attack
LIKELY_CAUSE = (
    "The likely cause is preprocessing (the model must take RGB pixels from 0 to 1, and normalise them itself) or "
    "the order of the classes (see --classes)."
)


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """An image's id is its position in the order of attack."""

    offer: Offer
    victim: Victim
    labels: Sequence[int] | None  # by id
    positions: Sequence[int]  # in the offer, by id
    order: str

    @classmethod
    def of(cls, offer: Offer, victim: Victim, labels: Sequence[int] | None) -> "Candidates":
        positions, order = (range(len(offer)), offer.own_order) if offer.own_order else mixed_order(len(offer), labels)
        by_id = None if labels is None else [labels[position] for position in positions]
        return cls(offer=offer, victim=victim, labels=by_id, positions=positions, order=order)

    def name(self, image: int) -> str:
        return storable(self.offer.names[self.positions[image]])

    def pixels(self, ids: Sequence[int]) -> Tensor:
        return _stack([self.victim.sizing.read(self.offer, self.positions[image]) for image in ids])


def _stack(images: list[Tensor]) -> Tensor:
    mixed = len({image.dtype for image in images}) > 1
    return torch.stack([to_unit_range(image) for image in images] if mixed else images)


@dataclass(frozen=True)
class Sample:
    images: Images
    screened: int
    accuracy: float | None  # per cent of those screened; None without labels


def near_chance(predicted: Sequence[int], labels: Sequence[int], classes: int) -> bool:
    """Hardly better than guessing, or than answering at the model's own rates without looking at the image."""
    accuracy = sum(map(int.__eq__, predicted, labels)) / len(labels)
    rates = Counter(predicted)
    blind = sum(rates[label] for label in labels) / len(labels) ** 2
    unseeing = len(labels) >= 20 and blind < 0.75 and accuracy - blind < 0.05 * (1 - blind)
    return unseeing or accuracy <= max(0.05, 1 / classes + min(0.1, 2 / classes))


def choose_sample(candidates: Candidates, count: int, seed: int, *, force: bool) -> Sample:
    """The first `count` images that the model gets right. Without labels, its own answers are taken for right."""
    victim, total, labels = candidates.victim, len(candidates.offer), candidates.labels
    if min(count, total) * math.prod(victim.sizing.shape) > MAX_VALUES:
        raise QuerybenchError(f"So many images would take more than {MAX_VALUES // 2**30} GiB. Lower --images.")
    kept: dict[int, Tensor] = {}
    predicted: list[int] = []

    def seems_broken() -> bool:
        return (
            not force
            and labels is not None
            and near_chance(predicted, labels[: len(predicted)], victim.reading.classes)
        )

    fewest = 0 if labels is None else FEWEST_SCREENED
    while (wanted := min(total - len(predicted), max(count - len(kept), fewest - len(predicted)))) > 0:
        ids = range(len(predicted), len(predicted) + min(wanted, victim.pass_size))
        pixels = candidates.pixels(ids)
        target = Target(victim, victim.pass_size, Streams(seed, "screening", torch.tensor(ids), victim.device))
        predicted += target(to_unit_range(pixels.to(victim.device)), torch.arange(len(ids))).argmax(1).tolist()
        right = [image for image in ids if labels is None or predicted[image] == labels[image]]
        kept |= {image: pixels[image - ids[0]].clone() for image in right[: count - len(kept)]}
        if ids[0] < SCREENED_BEFORE_GIVING_UP <= len(predicted) and seems_broken():
            break

    correct = len(predicted) if labels is None else sum(map(int.__eq__, predicted, labels))
    if not correct:
        raise QuerybenchError(
            f"The model gets none of {len(predicted):,} images right, so there is nothing to attack. {LIKELY_CAUSE}"
        )
    if seems_broken():
        raise QuerybenchError(
            f"The model gets only {correct:,} of {len(predicted):,} images right, which is near chance. {LIKELY_CAUSE} "
            "If it really is that weak, pass --force."
        )
    images = Images(_stack([*kept.values()]), torch.tensor([predicted[image] for image in kept]), torch.tensor([*kept]))
    return Sample(images, len(predicted), None if labels is None else 100 * correct / len(predicted))


def choose_starts(candidates: Candidates, images: Images, wanted: Tensor, seed: int) -> Starts:
    """Among the attacked images, and a few others of each wanted class that those lack."""
    victim, lacking = candidates.victim, dict.fromkeys(set(wanted.tolist()) - set(images.labels.tolist()), STARTS_TRIED)
    extra = {}
    for image, label in enumerate(candidates.labels or ()):
        if lacking.get(label):
            extra[image], lacking[label] = label, lacking[label] - 1
    pixels = _stack([*images.pixels, *(candidates.pixels([*extra]) if extra else ())])
    pool = Images(pixels, torch.tensor([*images.labels.tolist(), *extra.values()]), torch.arange(len(pixels)))
    starts = find_starts(Target(victim, victim.pass_size), pool, images.ids, wanted, seed, victim.device)
    if starts.unreached:  # As failures, these would make the model pass for robust.
        raise QuerybenchError(
            f"The model puts no image or blend of images in class {starts.unreached[0]}, so the attack has nowhere to "
            "start. Add images of that class to the data, or use an attack that needs no start, such as square."
        )
    return starts
