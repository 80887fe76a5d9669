"""The CIFAR ResNet with pre-activation (He et al., "Identity Mappings in Deep Residual Networks", 2016)."""

from collections import OrderedDict

from torch import Tensor, nn


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        # Unlike a wide ResNet's, this shortcut takes the input before its activation.
        self.downsample = nn.Sequential(*([nn.Conv2d(inputs, outputs, 1, stride, bias=False)] if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.conv2(self.bn2(self.conv1(self.bn1(x).relu_())).relu_())
        return branch.add_(self.downsample(x))


def preresnet(classes: int, *, depth: int) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        rest = (PreActivationBlock(outputs, outputs) for _ in range((depth - 2) // 6 - 1))
        return nn.Sequential(PreActivationBlock(inputs, outputs), *rest)

    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, 16, 3, 1, 1, bias=False),
            layer1=stage(16, 16),
            layer2=stage(16, 32),
            layer3=stage(32, 64),
            bn=nn.BatchNorm2d(64),
            relu=nn.ReLU(),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            fc=nn.Linear(64, classes),
        )
    )
