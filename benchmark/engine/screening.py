"""Chooses the images to attack. Only those, and one pass, are ever in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.randomness import Streams, seeded_generator
from querybench.methods.targets.target import Target, usual_pass_size
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError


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
    predicted: Tensor  # for each candidate that was tried


def join_pixels(parts: Sequence[Tensor]) -> Tensor:
    mixed = len({part.dtype for part in parts}) > 1
    return torch.cat([to_unit_range(part) if mixed else part for part in parts])


def random_classes(ids: Tensor, classes: int, seed: int) -> Tensor:
    """As in DaST's released code, a wanted class may be the true one and is never the last."""
    generators = [seeded_generator(seed, "wanted", image) for image in ids.tolist()]
    return torch.stack([torch.randint(classes - 1, (), generator=generator) for generator in generators])


def screen(
    target: Target,
    candidates: Candidates,
    count: int,
    device: torch.device,
    *,
    seed: int = 0,
    wanted: Tensor | None = None,
    fewest: int = 0,
    hopeless: Callable[[Tensor], bool] = lambda _: False,
    advice: str = "Check its weights and the dataset.",
) -> Sample:
    """The first `count` candidates that the target gets right, or all of those if there are fewer.

    With a `wanted` class for each, those that it does not put there already. It tries no more than it must, but at
    least the `fewest`, and stops when the predictions so far are `hopeless`.
    """
    labels, size = candidates.labels, target.pass_size or usual_pass_size(device, candidates.shape)
    predicted, chosen, kept = torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.long), []
    while (lacking := max(count - len(chosen), fewest - len(predicted))) > 0 and not hopeless(predicted):
        if not len(rows := torch.arange(len(predicted), min(len(candidates.ids), len(predicted) + min(lacking, size)))):
            break
        pixels, ask = candidates.read(rows), target.asking(Streams(seed, "screening", candidates.ids[rows], device))
        answers = ask(to_unit_range(pixels.to(device)), rows - rows[0]).argmax(-1).cpu()
        suits = (
            answers != wanted[rows] if wanted is not None else answers == (answers if labels is None else labels[rows])
        )
        taken = suits.nonzero().flatten()[: count - len(chosen)]
        predicted, chosen = torch.cat([predicted, answers]), torch.cat([chosen, rows[taken]])
        kept += [pixels[taken]] if len(taken) else []
    if not kept:
        raise QuerybenchError(
            f"The model gets none of {len(predicted):,} images right, so there is nothing to attack. {advice}"
        )
    images = Images(join_pixels(kept), (predicted if labels is None else labels)[chosen], candidates.ids[chosen])
    return Sample(images, predicted)


def first_correct(target: Target, images: Images, count: int, device: torch.device) -> Images:
    return screen(target, Candidates.of(images), count, device).images
