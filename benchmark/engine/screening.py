"""Chooses the images to attack."""

from collections.abc import Callable

import torch
from torch import Tensor

from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError

CHUNK = 100


def first_correct(target: Target, candidates: Images, count: int, device: torch.device) -> Images:
    """The first `count` candidates that the target gets right, or all of those if there are fewer."""
    return _first(target, candidates, count, device, lambda predicted, rows: predicted == candidates.labels[rows])


def random_classes(ids: Tensor, classes: int, seed: int) -> Tensor:
    """As in DaST's released code, a wanted class may be the true one and is never the last."""
    generators = [seeded_generator(seed, "wanted", image) for image in ids.tolist()]
    return torch.stack([torch.randint(classes - 1, (), generator=generator) for generator in generators])


def first_not_in(target: Target, candidates: Images, wanted: Tensor, count: int, device: torch.device) -> Images:
    """The first `count` candidates that the target does not already put in their wanted class."""
    return _first(target, candidates, count, device, lambda predicted, rows: predicted != wanted[rows])


def _first(
    target: Target, candidates: Images, count: int, device: torch.device, suits: Callable[[Tensor, Tensor], Tensor]
) -> Images:
    chosen = torch.zeros(0, dtype=torch.long)
    for rows in torch.arange(len(candidates)).split(CHUNK):
        predicted = target(to_unit_range(candidates.pixels[rows].to(device)), rows).argmax(-1).cpu()
        chosen = torch.cat([chosen, rows[suits(predicted, rows)]])
        if len(chosen) >= count:
            break
    if not len(chosen):
        raise QuerybenchError(
            f"The target gets none of {len(candidates):,} images right, so there is nothing to attack. "
            "Check its weights and the dataset."
        )
    return candidates[chosen[:count]]
