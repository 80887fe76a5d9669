"""Arithmetic on images, whose last three dimensions are channels, height and width."""

import math

import torch
from torch import Tensor
from torch.nn import functional

PIXELS = (-3, -2, -1)


def per_image(values: Tensor) -> Tensor:
    """Shape one value for each image so that it broadcasts over the pixels."""
    return values[..., None, None, None]


def pixel_count(images: Tensor) -> int:
    return math.prod(images.shape[-3:])


def length(images: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(images, dim=PIXELS)
    return lengths


def unit(images: Tensor) -> Tensor:
    """Scale each image to an ℓ₂ length of 1. Zero stays zero."""
    lengths = length(images)
    return images / per_image(lengths.where(lengths > 0, 1))


def peaked(images: Tensor) -> Tensor:
    """Scale each image's largest pixel to a size of 1. The squares of a confident network's gradient underflow."""
    largest = images.abs().amax(PIXELS)
    return images / per_image(largest.where(largest > 0, 1))


def unit_rms(images: Tensor) -> Tensor:
    """Scale each image so that its pixels have a root mean square of 1."""
    return unit(images).mul_(math.sqrt(pixel_count(images)))


def standardised(images: Tensor) -> Tensor:
    """Divide each image by the standard deviation of its pixels. Zero stays zero."""
    deviations = images.std(PIXELS, correction=0)
    return images / per_image(deviations.where(deviations > 0, 1))


def unit_logits(logits: Tensor) -> Tensor:
    return functional.normalize(logits, dim=-1)


def to_tanh_space(images: Tensor) -> Tensor:
    """In float64. Any change there leaves the pixels in [0, 1]."""
    return ((2 * images.double() - 1) * (1 - 1e-6)).atanh()


def from_tanh_space(values: Tensor) -> Tensor:
    return (values.tanh() + 1) / 2
