"""Arithmetic on images, whose last three dimensions are channels, height and width."""

import math

import torch
from torch import Tensor
from torch.nn import functional

PIXELS = (-3, -2, -1)


def per_image(values: Tensor) -> Tensor:
    """Shape one value for each image so that it broadcasts over the pixels."""
    return values[..., None, None, None]


def weight_of(mask: Tensor) -> Tensor:
    """For `lerp`, which is several times as fast as `where` on images."""
    return per_image(mask.float())


def pixel_count(images: Tensor) -> int:
    return math.prod(images.shape[-3:])


def in_unit_range(images: Tensor) -> Tensor:
    return (images.amin(PIXELS) >= 0) & (images.amax(PIXELS) <= 1)


def resampled(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Each image as made of its own rows `down` (batch, height) and columns `across` (batch, width)."""
    return images.take_along_dim(down[:, None, :, None], 2).take_along_dim(across[:, None, None], 3)


def length(images: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(images, dim=PIXELS)
    return lengths


def _divided(images: Tensor, sizes: Tensor) -> Tensor:
    return images / per_image(sizes.where(sizes > 0, 1))


def unit(images: Tensor) -> Tensor:
    """Scale each image to an ℓ₂ length of 1. Zero stays zero."""
    return _divided(images, length(images))


def peaked(images: Tensor) -> Tensor:
    """Scale each image's largest pixel to a size of 1. The squares of a confident network's gradient underflow."""
    return _divided(images, images.abs().amax(PIXELS))


def unit_rms(images: Tensor) -> Tensor:
    """Scale each image so that its pixels have a root mean square of 1."""
    return unit(images).mul_(math.sqrt(pixel_count(images)))


def standardised(images: Tensor) -> Tensor:
    """Divide each image by the standard deviation of its pixels. Zero stays zero."""
    return _divided(images, images.std(PIXELS, correction=0))


def unit_logits(logits: Tensor) -> Tensor:
    return functional.normalize(logits, dim=-1)


def to_tanh_space(images: Tensor) -> Tensor:
    """In float64. Any change there leaves the pixels in [0, 1]."""
    return ((2 * images.double() - 1) * (1 - 1e-6)).atanh()


def from_tanh_space(values: Tensor) -> Tensor:
    return (values.tanh() + 1) / 2
