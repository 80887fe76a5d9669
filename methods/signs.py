"""What ADBA, RayS and SignHunter share: a sign for each pixel, of which they flip ever smaller blocks."""

from functools import cache

import torch
from torch import Tensor

from querybench.methods.geometry import per_image


def block_size(pixels: int, halvings: Tensor) -> Tensor:
    """Rounded up."""
    return ((pixels - 1) >> halvings) + 1


def flipped(signs: Tensor, first: Tensor, end: Tensor, *, channels_last: bool = False) -> Tensor:
    """Negate each image's signs from position `first` up to `end`, by default in the order channel, height, width."""
    positions = _positions(*signs.shape[1:], channels_last, signs.device)
    outside = (positions - per_image(first)).mul_(positions - per_image(end))
    return signs.copysign(outside.to(signs.dtype).mul_(signs))


def along(clean: Tensor, signs: Tensor, radius: Tensor) -> Tensor:
    return clean.addcmul(signs, per_image(radius.float())).clamp_(0, 1)


@cache
def _positions(channels: int, height: int, width: int, channels_last: bool, device: torch.device) -> Tensor:
    """Of the pixels' middles. As floats, because PyTorch handles masks of this size several times more slowly."""
    count = channels * height * width
    order = torch.arange(count, device=device, dtype=torch.float32 if count <= 2**23 else torch.float64) + 0.5
    if channels_last:
        return order.view(height, width, channels).permute(2, 0, 1).contiguous()
    return order.view(channels, height, width)
