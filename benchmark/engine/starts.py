"""Finds images of the wanted classes, for targeted attacks that set out from one. As in the paper, this is free."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from querybench.benchmark.engine.select import Decide, first_of_the_best
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images, to_unit_range

NEAR = 1_000  # the size of the paper's sample, from which its starts come
BLEND_ROUNDS, BLENDS_PER_ROUND = 200, 64
CONFIDENT = 0.8  # A start on the edge of its class would leave it at the first step.


@dataclass(frozen=True)
class Starts:
    pixels: Tensor
    blended: int  # how many are blends and not real images of their class
    unreached: list[int]  # for each start that is not in its wanted class even so, that class


def find_starts(
    target: Target,
    pool: Images,
    ids: Tensor,
    wanted: Tensor,
    seed: int,
    device: torch.device,
    decide: Decide = first_of_the_best,
    blending_calls: Callable[[int], int] | None = None,
) -> Starts:
    """For each image, a random one of `pool` that is in the wanted class and is classified as such.

    It comes from the first 1,000, as in the paper, or else from the rest. Failing that, a blend stands in.
    `blending_calls` gives the most calls for each blend, from the number of classes that need one.
    """

    def correct_images(label: int) -> Tensor:
        rows = (pool.labels == label).nonzero().flatten()
        for part in (rows[rows < NEAR], rows[rows >= NEAR]):
            images = to_unit_range(pool.pixels[part])
            if len(images) and len(images := images[decide(target(images.to(device))).cpu() == label]):
                break
        return images

    pixels = to_unit_range(pool.pixels[:NEAR])
    choices = {label: correct_images(label) for label in wanted.unique().tolist()}
    absent = [label for label, images in choices.items() if not len(images)]
    rounds = BLEND_ROUNDS
    if blending_calls and absent:
        rounds = min(rounds, blending_calls(len(absent)) // (BLENDS_PER_ROUND + 1))
    reached = {}
    for label in absent:
        generator = seeded_generator(seed, "blend", label)
        blend, reached[label] = _blend_into(label, target, pixels, generator, device, decide, rounds)
        choices[label] = blend[None]
    starts = [
        choices[label][torch.randint(len(choices[label]), (), generator=seeded_generator(seed, "start", image))]
        for image, label in zip(ids.tolist(), wanted.tolist(), strict=True)
    ]
    blended = [label for label in wanted.tolist() if label in absent]
    return Starts(torch.stack(starts), len(blended), unreached=[label for label in blended if not reached[label]])


def _blend_into(
    label: int,
    target: Target,
    pool: Tensor,
    generator: torch.Generator,
    device: torch.device,
    decide: Decide,
    rounds: int,
) -> tuple[Tensor, bool]:
    """Blend augmented images into the best so far until the target is sure of `label`. Also, whether it gives that."""
    best = pool[0]
    is_reached = False
    for _ in range(rounds):
        coarse_masks = torch.rand(BLENDS_PER_ROUND, 1, 4, 4, generator=generator) ** 3
        masks = functional.interpolate(coarse_masks, best.shape[-2:], mode="bilinear")
        blends = torch.cat([best[None], torch.lerp(best, _augmented(pool, generator), masks).clamp(0, 1)])
        log_probabilities = target(blends.to(device)).log_softmax(-1).cpu()
        winner = log_probabilities[:, label].argmax()
        best = blends[winner]
        is_reached = bool(decide(log_probabilities)[winner] == label)
        if log_probabilities[winner, label].exp() >= CONFIDENT:
            break
    return best, is_reached


def _augmented(pool: Tensor, generator: torch.Generator) -> Tensor:
    images = pool[torch.randint(len(pool), (BLENDS_PER_ROUND,), generator=generator)]
    down, right, turns = torch.randint(pool.shape[-1], (3,), generator=generator).tolist()
    images = images.roll((down, right), (-2, -1)).flip([[], [-1], [-2], [-2, -1]][turns % 4])
    contrast = 0.5 + 1.5 * torch.rand(BLENDS_PER_ROUND, 1, 1, 1, generator=generator)
    tint = torch.rand(BLENDS_PER_ROUND, pool.shape[1], 1, 1, generator=generator)
    return (images - images.mean((-2, -1), keepdim=True)) * contrast + tint
