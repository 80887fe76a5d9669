"""DaST's generators. Each class has a branch of its own, and all branches share a trunk.

All kinds draw their own noise, and return the same number of images for each class in the order of the classes.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, int, int]


class PaperGenerator(nn.Module):
    """As released. The grey and the colour version differ in activation, noise, padding and initial weights."""

    NOISE = 128

    def __init__(self, classes: int, shape: Shape) -> None:
        super().__init__()
        channels, side, _ = shape
        self.grey = channels == 1

        def unit(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
            activation = nn.LeakyReLU(0.2, inplace=True) if self.grey else nn.ReLU(inplace=True)
            return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), activation)

        def branch() -> nn.Module:
            doublings = (unit(nn.ConvTranspose2d(128, 128, 4, 2, 1, bias=False)) for _ in range(5))
            return nn.Sequential(unit(nn.Conv2d(self.NOISE, 128, 3, 1, 1, bias=False)), *doublings)

        self.branches = nn.ModuleList(branch() for _ in range(classes))
        unpadded = (32 - side) // 2
        units = [
            unit(nn.Conv2d(*widths, 3, padding=int(number >= unpadded), bias=False))
            for number, widths in enumerate(pairwise((128, 256, 512, 256, 128, 64, channels)))
        ]
        self.trunk = nn.Sequential(*units, nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.Sigmoid())
        for layer in self.trunk.modules() if self.grey else ():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                nn.init.normal_(layer.weight, float(isinstance(layer, nn.BatchNorm2d)), 0.02)

    def forward(self, per_class: int) -> Tensor:
        draw, device = torch.randn if self.grey else torch.rand, next(self.parameters()).device
        # The trunk runs once for each branch, so its batch norm sees one class at a time.
        return torch.cat(
            [self.trunk(branch(draw(per_class, self.NOISE, 1, 1, device=device))) for branch in self.branches]
        )


class SlimGenerator(nn.Module):
    """A linear layer for each class and two small convolutions, for the quick preset."""

    NOISE, WIDTH = 64, 16

    def __init__(self, classes: int, shape: Shape) -> None:
        super().__init__()
        channels, side, _ = shape
        self.start = (self.WIDTH, side // 4, side // 4)
        # Mostly dark images with strong contrast are a prior about MNIST, which no query has paid for.
        self.contrast, self.offset = (3, -3) if channels == 1 else (1, 0)
        self.branches = nn.ModuleList(nn.Linear(self.NOISE, self.WIDTH * (side // 4) ** 2) for _ in range(classes))
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((self.WIDTH, 8, channels)):
            # Transposed convolutions would draw chequerboards, on which a target's answers say little.
            doubling = nn.Upsample(scale_factor=2, mode="bilinear")
            layers += [
                nn.BatchNorm2d(inputs, affine=False),
                nn.LeakyReLU(0.2),
                nn.Conv2d(inputs, outputs, 3, 1, 1),
                doubling,
            ]
        self.trunk = nn.Sequential(*layers, nn.BatchNorm2d(channels, affine=False))

    def forward(self, per_class: int) -> Tensor:
        noise = torch.randn(len(self.branches), per_class, self.NOISE, device=next(self.parameters()).device)
        maps = torch.cat([branch(values) for branch, values in zip(self.branches, noise, strict=True)])
        maps = maps.view(-1, *self.start).contiguous(memory_format=torch.channels_last)
        return torch.sigmoid(self.contrast * self.trunk(maps) + self.offset)


class ResizedGenerator(SlimGenerator):
    """For a user's model, whose input may have any size."""

    def __init__(self, classes: int, shape: Shape) -> None:
        side = 28 if shape[1:] == (28, 28) else 32
        super().__init__(classes, (shape[0], side, side))
        self.size = shape[1:]

    def forward(self, per_class: int) -> Tensor:
        return functional.interpolate(super().forward(per_class), self.size, mode="bilinear").clamp(0, 1)


GENERATORS = {"paper": PaperGenerator, "slim": SlimGenerator, "resized": ResizedGenerator}
