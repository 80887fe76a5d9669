"""ComDefend: Jia et al., "An Efficient Image Compression Model to Defend Adversarial Examples" (CVPR 2019).

An image is coded in 12 bits a pixel and restored from them. Fresh noise enters the code on every query, so the same
image can get different answers.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from querybench.models.defences.purified import straight_through

BITS = 12
WIDTHS = (16, 32, 64, 128, 256, 128, 64, 32)


def _convolutions(widths: tuple[int, ...]) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Conv2d(*pair, 3, padding=1), nn.ELU(inplace=True))]
    return nn.Sequential(*layers[:-1])


class Codec(nn.Module):
    randomised = True

    def __init__(self, *, widths: tuple[int, ...] = WIDTHS, noise: float = 1.0) -> None:
        super().__init__()
        self.noise = noise
        self.encoder = _convolutions((3, *widths, BITS))
        self.decoder = _convolutions((BITS, *widths[::-1], 3))

    def encode(self, pixels: Tensor) -> Tensor:
        scores: Tensor = self.encoder(pixels - 0.5)
        return scores

    def decode(self, code: Tensor) -> Tensor:
        return torch.sigmoid(self.decoder(code))

    def forward(self, pixels: Tensor, generators: Sequence[torch.Generator] | None = None) -> Tensor:
        """`generators` has one for each image. Without them the noise comes from PyTorch's own."""
        with torch.no_grad():
            scores = self.encode(pixels)
            noise = scores.new_empty(scores.shape)
            for index, row in enumerate(noise):
                row.normal_(std=self.noise, generator=generators[index] if generators else None)
            restored = self.decode(scores.gt_(noise))
        return straight_through(pixels, restored)


def codec_key(key: str) -> str:
    """The authors' encoder has the subtraction of 0.5 as its first layer."""
    key = re.sub(r"^com_cnn\.c\.(\d+)", lambda match: f"encoder.{int(match[1]) - 1}", key)
    return key.replace("rec_cnn.c.", "decoder.")
