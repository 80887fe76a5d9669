"""All that the runner needs to attack some images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from querybench.benchmark.engine.batching import Batching, usual_at_once
from querybench.methods.attack import Attack
from querybench.methods.targets.target import Target, usual_pass_size
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import Counting
from querybench.models.datasets.images import Images


def wanted_classes(labels: Tensor, classes: int) -> Tensor:
    return (labels + 1) % classes


@dataclass(frozen=True, kw_only=True)
class Job:
    attack: Attack[Any]
    threat: Threat
    target: Target
    classes: int
    images: Images  # none of which meets the goal already
    budget: int
    counting: Counting = "strict"
    seed: int = 0
    networks: Mapping[str, nn.Module] = field(default_factory=dict)
    starts: Tensor | None = None  # one for each image, if an attack starts adversarial
    wanted: Tensor | None = None  # a class for each image, if targeted; by default the one after its own
    pictured: int = 0  # how many of the first images get a picture in their outcome
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)
    batch_size: int | None = None  # images attacked at once, and in one pass; by default chosen for the device

    @property
    def batching(self) -> Batching:
        shape = self.images.pixels.shape[1:]
        at_once = self.batch_size or usual_at_once(self.device, shape, self.attack.probes)
        return Batching(
            at_once=min(at_once, self.attack.capacity(self.networks)),
            pass_size=self.batch_size or usual_pass_size(self.device, shape),
        )
