"""How many images are attacked at once, and how many go through the target in one pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

SMALL_IMAGE = 3 * 64 * 64
# For small images. On a CPU a pass is fastest while its activations fit in the cache.
PASS_SIZES = {"cpu": 64, "cuda": 500}
SMALLEST_PASS = {"cpu": 8, "cuda": 32}
# The more images are under attack, the sooner the stubborn ones start, and the fewer thin passes end the run.
MOST_PLACES = {"cpu": 256, "cuda": 2_000}
PROBE_VALUES = {"cpu": 2**25, "cuda": 2**28}  # of all the probes of one request; an attack holds a few times as many


@dataclass(frozen=True)
class Batching:
    places: int
    pass_size: int

    def halved(self) -> "Batching":
        return Batching(max(1, self.places // 2), max(1, self.pass_size // 2))


def pass_size(device: torch.device, shape: Sequence[int]) -> int:
    usual = PASS_SIZES[device.type]
    return min(usual, max(SMALLEST_PASS[device.type], usual * SMALL_IMAGE // math.prod(shape)))


def places(device: torch.device, shape: Sequence[int], probes: int) -> int:
    return min(MOST_PLACES[device.type], max(1, PROBE_VALUES[device.type] // (probes * math.prod(shape))))
