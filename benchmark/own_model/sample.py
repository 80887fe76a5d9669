"""Chooses the images to attack, and their starts, from a user's offer."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.benchmark.engine.screening import Candidates, Sample, join_pixels, screen
from querybench.benchmark.engine.starts import Starts, find_starts
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.rivals import Race
from querybench.benchmark.own_model.target import OwnModel
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images
from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Offer, mixed_order
from querybench.models.user.outputs import labels_of
from querybench.models.user.text import storable

FEWEST_SCREENED = 50  # so that the accuracy says something
SCREENED_BEFORE_GIVING_UP = 200
STARTS_TRIED = 5  # for each wanted class
MAX_VALUES = 2**31  # of all the images to attack
LIKELY_CAUSE = (
    "The likely cause is preprocessing (see --mean, --std, --input-range and --size), the order of the classes "
    "(see --classes), or an output that is an embedding and no class scores."
)


@dataclass(frozen=True, kw_only=True)
class OwnCandidates(Candidates):
    """An image's id is its row."""

    offer: Offer
    positions: Sequence[int]  # in the offer, by id
    order: str

    def name(self, image: int) -> str:
        return storable(self.offer.names[self.positions[image]])


def candidates_of(offer: Offer, model: OwnModel, labels: Sequence[int] | None) -> OwnCandidates:
    positions, order = (range(len(offer)), offer.own_order) if offer.own_order else mixed_order(len(offer), labels)
    return OwnCandidates(
        ids=torch.arange(len(offer)),
        labels=None if labels is None else torch.tensor([labels[position] for position in positions]),
        shape=model.sizing.shape,
        read=lambda rows: join_pixels([model.sizing.read(offer, positions[row])[None] for row in rows.tolist()]),
        offer=offer,
        positions=positions,
        order=order,
    )


def near_chance(predicted: Sequence[int], labels: Sequence[int], classes: int) -> bool:
    """Hardly better than guessing, or than answering at the model's own rates without looking at the image."""
    accuracy = sum(map(int.__eq__, predicted, labels)) / len(labels)
    rates = Counter(predicted)
    blind = sum(rates[label] for label in labels) / len(labels) ** 2
    unseeing = len(labels) >= 20 and blind < 0.75 and accuracy - blind < 0.05 * (1 - blind)
    return unseeing or accuracy <= max(0.05, 1 / classes + min(0.1, 2 / classes))


def choose_sample(
    model: OwnModel,
    journal: Target,
    candidates: Candidates,
    options: Options,
    known: Tensor,
    wanted: Tensor | None,
) -> Sample:
    """`known` are the predictions for the first candidates, and `wanted` has a class for each candidate."""
    if min(options.images, len(candidates.ids)) * math.prod(candidates.shape) > MAX_VALUES:
        raise QuerybenchError(f"So many images would take more than {MAX_VALUES // 2**30} GiB. Lower --images.")
    labels, race, tried = candidates.labels, Race(model, journal, candidates, options.seed), 0

    def check(predicted: Tensor, finished: bool) -> None:
        nonlocal tried
        due, tried = finished or tried < SCREENED_BEFORE_GIVING_UP <= len(predicted), len(predicted)
        if options.force or not due:
            return
        right = [] if labels is None else labels[: len(predicted)].tolist()
        hopeless = bool(right) and near_chance(predicted.tolist(), right, model.reading.classes)
        if finished or hopeless:
            race.check(predicted)
        if hopeless:
            raise QuerybenchError(
                f"The model gets only {int((predicted == torch.tensor(right)).sum()):,} of {len(predicted):,} images "
                f"right, which is near chance. {LIKELY_CAUSE} If it really is that weak, pass --force."
            )

    return screen(
        journal,
        candidates,
        options.images,
        model.device,
        seed=options.seed,
        wanted=wanted,
        only_right=True,
        decide=labels_of,
        fewest=0 if labels is None else FEWEST_SCREENED,
        known=known,
        check=check,
    )


def choose_starts(
    target: Target, candidates: Candidates, images: Images, seed: int, device: torch.device, wanted: Tensor
) -> Starts:
    """Among the attacked images, and a few others of each wanted class that those lack."""
    lacking, extra = dict.fromkeys(set(wanted.tolist()) - set(images.labels.tolist()), STARTS_TRIED), {}
    for image, label in enumerate([] if candidates.labels is None else candidates.labels.tolist()):
        if lacking.get(label):
            extra[image], lacking[label] = label, lacking[label] - 1
    pixels = join_pixels([images.pixels, *([candidates.read(torch.tensor([*extra]))] if extra else [])])
    pool = Images(pixels, torch.tensor([*images.labels.tolist(), *extra.values()]), torch.arange(len(pixels)))
    starts = find_starts(target, pool, images.ids, wanted, seed, device, labels_of)
    if starts.unreached:  # As failures, these would make the model pass for robust.
        raise QuerybenchError(
            f"The model puts no image or blend of images in class {starts.unreached[0]}, so the attack has nowhere to "
            "start. Add images of that class to the data, or use an attack that needs no start, such as square."
        )
    return starts
