"""The small GoogLeNet for CIFAR of the University of Amsterdam's deep learning course (after Szegedy et al., 2015)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

# Each block's channels: of its 1×1 branch, into and out of its 3×3 branch, likewise its 5×5, and of its pooling branch.
STAGES = (
    ((16, 32, 32, 16, 8, 8), (24, 32, 48, 16, 12, 12)),
    ((24, 32, 48, 16, 12, 12), (16, 32, 48, 16, 16, 16), (16, 32, 48, 16, 16, 16), (32, 32, 48, 16, 24, 24)),
    ((32, 48, 64, 16, 16, 16), (32, 48, 64, 16, 16, 16)),
)
STEM = 64


def _unit(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Inception(nn.Module):
    def __init__(self, inputs: int, channels: tuple[int, ...]) -> None:
        super().__init__()
        out_1, into_3, out_3, into_5, out_5, pooled = channels
        self.outputs = out_1 + out_3 + out_5 + pooled
        self.conv_1x1 = nn.Sequential(*_unit(inputs, out_1, 1))
        self.conv_3x3 = nn.Sequential(*_unit(inputs, into_3, 1), *_unit(into_3, out_3, 3))
        self.conv_5x5 = nn.Sequential(*_unit(inputs, into_5, 1), *_unit(into_5, out_5, 5))
        self.max_pool = nn.Sequential(nn.MaxPool2d(3, 1, 1), *_unit(inputs, pooled, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.conv_1x1(x), self.conv_3x3(x), self.conv_5x5(x), self.max_pool(x)], 1)


def googlenet(classes: int) -> nn.Module:
    blocks = nn.Sequential()
    width = STEM
    for stage in STAGES:
        if len(blocks):
            blocks.append(nn.MaxPool2d(3, 2, 1))
        for channels in stage:
            block = Inception(width, channels)
            blocks.append(block)
            width = block.outputs
    return nn.Sequential(
        OrderedDict(
            input_net=nn.Sequential(*_unit(3, STEM, 3)),
            inception_blocks=blocks,
            output_net=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)),
        )
    )
