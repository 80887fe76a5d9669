"""DenseNet-BC with three blocks (Huang et al., 2017)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, 4 * growth, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(4 * growth)
        self.conv2 = nn.Conv2d(4 * growth, growth, 3, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.conv2(self.bn2(self.conv1(self.bn1(x).relu_())).relu_())], 1)


def _transition(width: int) -> nn.Module:
    halve = nn.Conv2d(width, width // 2, 1, bias=False)
    return nn.Sequential(OrderedDict(bn1=nn.BatchNorm2d(width), relu=nn.ReLU(), conv1=halve, pool=nn.AvgPool2d(2)))


def densenet(classes: int, *, depth: int, growth: int) -> nn.Module:
    per_block, width = (depth - 4) // 6, 2 * growth
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv1=nn.Conv2d(3, width, 3, 1, 1, bias=False))
    for block in (1, 2, 3):
        layers[f"dense{block}"] = nn.Sequential(*(DenseLayer(width + n * growth, growth) for n in range(per_block)))
        width += per_block * growth
        if block < 3:
            layers[f"trans{block}"] = _transition(width)
            width //= 2
    layers.update(bn=nn.BatchNorm2d(width), relu=nn.ReLU(), pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    layers.update(fc=nn.Linear(width, classes))
    return nn.Sequential(layers)
