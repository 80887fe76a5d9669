"""Selects the images to attack. Only those, and one pass, are ever in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.randomness import Streams, seeded_generator
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.loading.outputs import NO_ANSWER

Decide = Callable[[Tensor], Tensor]  # from logits to labels


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """Images in the order in which they are tried."""

    ids: Tensor
    labels: Tensor | None  # Without them, the target's own answers are taken for right.
    shape: Sequence[int]
    read: Callable[[Tensor], Tensor]  # the pixels of some rows

    @classmethod
    def of(cls, images: Images) -> "Candidates":
        return cls(ids=images.ids, labels=images.labels, shape=images.pixels.shape[1:], read=images.pixels.__getitem__)


@dataclass(frozen=True)
class Selection:
    images: Images
    predicted: Tensor  # for each candidate that was tried; NO_ANSWER for a tie or an abstention
    tried: Tensor  # the rows of those


class Predictions:
    """A target's logits for the candidates. Each is asked for only once, and kept on the host."""

    def __init__(self, target: Target, candidates: Candidates, device: torch.device, seed: int = 0) -> None:
        self.pass_size = target.pass_size_for(device, candidates.shape)
        self._target = target
        self._candidates = candidates
        self._device = device
        self._seed = seed
        self._known: dict[int, Tensor] = {}

    def logits(self, rows: Tensor, pixels: Tensor | None = None) -> Tensor:
        """The `pixels` of those rows save reading them again."""
        wanted = rows.tolist()
        new = [position for position, row in enumerate(wanted) if row not in self._known]
        for first in range(0, len(new), self.pass_size):
            part = new[first : first + self.pass_size]
            images = self._candidates.read(rows[part]) if pixels is None else pixels[part]
            streams = Streams(self._seed, "screening", self._candidates.ids[rows[part]], self._device)
            generators = streams.of(torch.arange(len(part))) if self._target.randomised else None
            answers = self._target(to_unit_range(images.to(self._device)), generators).cpu()
            self._known.update(zip(rows[part].tolist(), answers, strict=True))
        return torch.stack([self._known[row] for row in wanted])


def join_pixels(parts: Sequence[Tensor]) -> Tensor:
    mixed = len({part.dtype for part in parts}) > 1
    return torch.cat([to_unit_range(part) if mixed else part for part in parts])


def random_classes(ids: Tensor, classes: int, seed: int) -> Tensor:
    """As in DaST's released code, a wanted class may be the true one and is never the last."""
    generators = [seeded_generator(seed, "wanted", image) for image in ids.tolist()]
    return torch.stack([torch.randint(classes - 1, (), generator=generator) for generator in generators])


def first_of_the_best(logits: Tensor) -> Tensor:
    """As in the authors' code, where a tie counts for the first of its classes."""
    return logits.argmax(-1)


def select(
    predictions: Predictions,
    candidates: Candidates,
    count: int,
    *,
    among: Tensor | None = None,
    wanted: Tensor | None = None,
    only_right: bool = False,
    decide: Decide = first_of_the_best,
    fewest: int = 0,
    check: Callable[[Tensor, bool], None] | None = None,
) -> Selection:
    """The first `count` candidates that the target gets right, or all of those if there are fewer.

    With a `wanted` class for each, those that it does not put there already, right or not unless `only_right`. It
    tries no more than it must, but at least the `fewest`. `check` sees the predictions after each pass, and may raise.
    Only the rows `among` are tried, if they are given.
    """
    among = torch.arange(len(candidates.ids)) if among is None else among
    labels = candidates.labels
    predicted = chosen = torch.zeros(0, dtype=torch.long)  # `chosen` are positions in `among`
    kept = []
    while True:
        lacking = max(count - len(chosen), fewest - len(predicted))
        size = min(lacking, predictions.pass_size, len(among) - len(predicted))
        if size <= 0:
            break
        rows = among[len(predicted) : len(predicted) + size]
        pixels = candidates.read(rows)
        answers = decide(predictions.logits(rows, pixels))
        suits = answers != NO_ANSWER if labels is None else answers == labels[rows]
        if wanted is not None:
            suits = (answers != wanted[rows]) & (suits | (not only_right))
        taken = suits.nonzero().flatten()[: count - len(chosen)]
        predicted = torch.cat([predicted, answers])
        chosen = torch.cat([chosen, len(predicted) - size + taken])
        if len(taken):
            kept.append(pixels[taken])
        if check:
            check(predicted, False)
    if check:
        check(predicted, True)
    if not kept:
        besides = "" if wanted is None else ", but for any in their wanted class"
        raise QuerybenchError(
            f"The model gets none of {len(predicted):,} images right{besides}, so there is nothing to attack. "
            "Check its weights and the data."
        )
    rows = among[chosen]
    images = Images(join_pixels(kept), predicted[chosen] if labels is None else labels[rows], candidates.ids[rows])
    return Selection(images, predicted, among[: len(predicted)])


def first_correct(target: Target, images: Images, count: int, device: torch.device) -> Images:
    candidates = Candidates.of(images)
    return select(Predictions(target, candidates, device), candidates, count).images
