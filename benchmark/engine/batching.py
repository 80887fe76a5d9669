"""How many images are attacked at once, and how many go through the target in one pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

# The more images are under attack, the sooner the stubborn ones start, and the fewer thin passes end the run.
MOST_AT_ONCE = {"cpu": 256, "cuda": 2_000}
PROBE_VALUES = {"cpu": 2**22, "cuda": 2**26}  # of all the probes of one request; an attack holds a few times as many


@dataclass(frozen=True)
class Batching:
    at_once: int  # images under attack
    pass_size: int

    def halved(self) -> "Batching":
        return Batching(max(1, self.at_once // 2), max(1, self.pass_size // 2))


def usual_at_once(device: torch.device, shape: Sequence[int], probes: int) -> int:
    return min(MOST_AT_ONCE[device.type], max(1, PROBE_VALUES[device.type] // (probes * math.prod(shape))))
