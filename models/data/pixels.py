"""Converts between arrays, pictures and pixels, which have the channels first and are 8-bit or in [0, 1]."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

ROUNDING = 1e-3  # of an 8-bit level, and a quarter of a 16-bit one
KEEP_THREE = "Only grey and RGB images can be attacked. Save the bands that the model takes, without the others."


def as_pixels(values: NDArray[Any], peak: int) -> Tensor:
    """Bytes if those lose nothing, so that an 8-bit image is the same however it was stored; otherwise in [0, 1]."""
    levels = torch.from_numpy(np.ascontiguousarray(values, np.float64) * (255 / peak)).clamp(0, 255)
    allowed = max(ROUNDING, 255 * float(np.finfo(values.dtype).eps)) if values.dtype.kind == "f" else ROUNDING
    return levels.round().byte() if (levels - levels.round()).abs().max() <= allowed else (levels / 255).float()


def resized(pixels: Tensor, resize: Callable[[Image.Image], Tensor]) -> Tensor:
    """At the same depth. `resize` gives pixels in [0, 1], and gets deeper images one band at a time."""
    if pixels.dtype == torch.uint8:
        return to_8_bits(resize(to_picture(pixels)))
    return torch.cat([resize(Image.fromarray(band.contiguous().numpy())) for band in pixels]).clamp(0, 1)


def to_picture(pixels: Tensor) -> Image.Image:
    return Image.fromarray(to_8_bits(pixels).permute(1, 2, 0).squeeze(2).cpu().numpy())


def to_8_bits(pixels: Tensor) -> Tensor:
    return pixels if pixels.dtype == torch.uint8 else (255 * pixels).round().byte()
