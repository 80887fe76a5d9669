"""Chooses the images to attack. Only those, and one pass, are ever in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.randomness import Streams, seeded_generator
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.user.outputs import NO_ANSWER, labels_of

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
class Sample:
    images: Images
    predicted: Tensor  # for each candidate that was tried; NO_ANSWER for a tie or an abstention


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


def _labels(target: Target, pixels: Tensor, ids: Tensor, seed: int, decide: Decide = labels_of) -> Tensor:
    ask = target.asking(Streams(seed, "screening", ids, pixels.device))
    return decide(ask(pixels, torch.arange(len(ids)))).cpu()


def predict(
    target: Target,
    candidates: Candidates,
    rows: Tensor,
    device: torch.device,
    seed: int,
    feed: Callable[[Tensor], Tensor] = lambda pixels: pixels,
) -> Tensor:
    return torch.cat(
        [
            _labels(target, feed(to_unit_range(candidates.read(part).to(device))), candidates.ids[part], seed)
            for part in rows.split(target.pass_size_for(device, candidates.shape))
        ]
    )


def screen(
    target: Target,
    candidates: Candidates,
    count: int,
    device: torch.device,
    *,
    seed: int = 0,
    wanted: Tensor | None = None,
    only_right: bool = False,
    decide: Decide = first_of_the_best,
    fewest: int = 0,
    known: Tensor | None = None,
    check: Callable[[Tensor, bool], None] = lambda predicted, finished: None,
) -> Sample:
    """The first `count` candidates that the target gets right, or all of those if there are fewer.

    With a `wanted` class for each, those that it does not put there already, right or not unless `only_right`. It
    tries no more than it must, but at least the `fewest`, and does not ask again for the `known` first predictions.
    `check` sees the predictions so far after each pass, and may raise.
    """
    labels, size = candidates.labels, target.pass_size_for(device, candidates.shape)
    predicted, chosen, kept = torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.long), []
    known = predicted if known is None else known
    while (lacking := max(count - len(chosen), max(fewest, len(known)) - len(predicted))) > 0:
        end = len(known) if len(predicted) < len(known) else len(candidates.ids)
        if not len(rows := torch.arange(len(predicted), min(end, len(predicted) + min(lacking, size)))):
            break
        pixels = candidates.read(rows)
        if len(predicted) < len(known):
            answers = known[rows]
        else:
            answers = _labels(target, to_unit_range(pixels.to(device)), candidates.ids[rows], seed, decide)
        suits = answers != NO_ANSWER if labels is None else answers == labels[rows]
        if wanted is not None:
            suits = (answers != wanted[rows]) & (suits | (not only_right))
        taken = suits.nonzero().flatten()[: count - len(chosen)]
        predicted, chosen = torch.cat([predicted, answers]), torch.cat([chosen, rows[taken]])
        kept += [pixels[taken]] if len(taken) else []
        check(predicted, False)
    check(predicted, True)
    if not kept:
        besides = "" if wanted is None else ", but for any in their wanted class"
        raise QuerybenchError(
            f"The model gets none of {len(predicted):,} images right{besides}, so there is nothing to attack. "
            "Check its weights and the data."
        )
    images = Images(join_pixels(kept), (predicted if labels is None else labels)[chosen], candidates.ids[chosen])
    return Sample(images, predicted)


def first_correct(target: Target, images: Images, count: int, device: torch.device) -> Images:
    return screen(target, Candidates.of(images), count, device).images
