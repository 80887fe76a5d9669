"""Lets the small networks, which were made for CIFAR's images, work on images of any shape."""

from torch import Tensor, nn
from torch.nn import functional

SIDE = 32


class OnThumbnails(nn.Module):
    """A classifier that sees each image in colour, at 32×32."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.network(functional.adaptive_avg_pool2d(x, SIDE).expand(-1, 3, -1, -1))
        return logits


def thumbnail_shape(shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """Small images stay as they are, unless they are too small for two unpadded convolutions and poolings."""
    channels, height, width = shape
    return channels, min(max(height, SIDE // 2), SIDE), min(max(width, SIDE // 2), SIDE)


class Shrunk(nn.Module):
    """A classifier that sees each image at its `thumbnail_shape`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        size = thumbnail_shape((channels, height, width))[1:]
        logits: Tensor = self.network(x if size == (height, width) else functional.adaptive_avg_pool2d(x, size))
        return logits


class OnPaddedImages(nn.Module):
    """An auto-encoder that halves the image three times, and whose batch norm needs more than one pixel of it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        right, below = (max(-side % 8, 16 - side) for side in (width, height))
        gradient: Tensor = self.network(functional.pad(x, (0, right, 0, below)).expand(-1, 3, -1, -1))
        return gradient[:, :channels, :height, :width]
