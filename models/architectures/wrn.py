"""Wide residual networks (Zagoruyko and Komodakis, 2016)."""

from collections import OrderedDict

from torch import Tensor, nn


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.dropout = nn.Dropout(dropout)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.convShortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.bn1(x).relu_()
        branch: Tensor = self.conv2(self.dropout(self.bn2(self.conv1(activated)).relu_()))
        return branch.add_(x if self.convShortcut is None else self.convShortcut(activated))


class WideResNet(nn.Module):
    def __init__(self, classes: int, *, depth: int, widen: float, dropout: float = 0.0, stem_stride: int = 1) -> None:
        super().__init__()
        widths = [16, *(round(width * widen) for width in (16, 32, 64))]

        def group(index: int, stride: int) -> nn.Module:
            inputs, outputs = widths[index : index + 2]
            rest = (WideBlock(outputs, outputs, 1, dropout) for _ in range((depth - 4) // 6 - 1))
            return nn.Sequential(OrderedDict(layer=nn.Sequential(WideBlock(inputs, outputs, stride, dropout), *rest)))

        self.conv1 = nn.Conv2d(3, widths[0], 3, stem_stride, 1, bias=False)
        self.block1, self.block2, self.block3 = group(0, 1), group(1, 2), group(2, 2)
        self.bn1 = nn.BatchNorm2d(widths[-1])
        self.fc = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.block3(self.block2(self.block1(self.conv1(x))))
        logits: Tensor = self.fc(self.bn1(features).relu_().mean((2, 3)))
        return logits
