"""Labelled images."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from querybench.models.tensors import tensor_checksum


def to_unit_range(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels


@dataclass(frozen=True)
class Images:
    pixels: Tensor  # (count, channels, height, width); uint8, or float32 in [0, 1]
    labels: Tensor
    ids: Tensor  # each image's position in its dataset split

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Tensor | slice) -> "Images":
        return Images(self.pixels[rows], self.labels[rows], self.ids[rows])

    def to(self, device: torch.device) -> "Images":
        return Images(self.pixels.to(device), self.labels.to(device), self.ids.to(device))

    @cached_property
    def checksum(self) -> str:
        return tensor_checksum([self.pixels, self.labels, self.ids])
