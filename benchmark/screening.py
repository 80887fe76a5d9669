"""Chooses the images to attack."""

import torch

from querybench.methods.target import Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError

CHUNK = 100


def first_correct(target: Target, candidates: Images, count: int, device: torch.device) -> Images:
    """The first `count` candidates that the target gets right, or all of those if there are fewer."""
    chosen = torch.zeros(0, dtype=torch.long)
    for rows in torch.arange(len(candidates)).split(CHUNK):
        predicted = target(to_unit_range(candidates.pixels[rows].to(device)), rows).argmax(-1).cpu()
        chosen = torch.cat([chosen, rows[predicted == candidates.labels[rows]]])
        if len(chosen) >= count:
            break
    if not len(chosen):
        raise QuerybenchError(
            f"The target gets none of {len(candidates):,} images right, so there is nothing to attack. "
            "Check its weights and the dataset."
        )
    return candidates[chosen[:count]]
