"""The three-stage CIFAR ResNet (He et al., 2016), from torchvision's blocks."""

from collections import OrderedDict
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock


def projection_shortcut(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))


class PaddingShortcut(nn.Module):
    """The paper's option A: every second pixel, with zero channels on both sides."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.margin = (outputs - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.margin, self.margin))


def cifar_resnet(
    classes: int,
    *,
    depth: int,
    width: int = 16,
    stem_stride: int = 1,
    shortcut: Callable[[int, int], nn.Module] = projection_shortcut,
) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        first = (
            BasicBlock(inputs, outputs)
            if inputs == outputs
            else BasicBlock(inputs, outputs, 2, shortcut(inputs, outputs))
        )
        return nn.Sequential(first, *(BasicBlock(outputs, outputs) for _ in range((depth - 2) // 6 - 1)))

    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, width, 3, stem_stride, 1, bias=False),
            bn1=nn.BatchNorm2d(width),
            relu=nn.ReLU(inplace=True),
            layer1=stage(width, width),
            layer2=stage(width, 2 * width),
            layer3=stage(2 * width, 4 * width),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            fc=nn.Linear(4 * width, classes),
        )
    )
