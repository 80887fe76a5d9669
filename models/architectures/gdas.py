"""The network that GDAS found with a fixed reduction cell (Dong and Yang, 2019), without its auxiliary head."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional


def _operation(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(op=nn.Sequential(*layers)))


def _pointwise(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)]


def _separable(width: int) -> list[nn.Module]:
    return [nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1, groups=width, bias=False), *_pointwise(width, width)]


class FactorisedReduction(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_1 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.conv_2 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        shifted = functional.pad(x, (-1, 1, -1, 1))
        reduced: Tensor = self.bn(torch.cat([self.conv_1(x), self.conv_2(shifted)], 1))
        return reduced


class Cell(nn.Module):
    """Brings the outputs of the two cells before it to one width and size."""

    def __init__(self, older: int, newer: int, width: int, *, after_reduction: bool) -> None:
        super().__init__()
        self.preprocess0 = (
            FactorisedReduction(older, width) if after_reduction else _operation(nn.ReLU(), *_pointwise(older, width))
        )
        self.preprocess1 = _operation(nn.ReLU(), *_pointwise(newer, width))


class NormalCell(Cell):
    def __init__(self, older: int, newer: int, width: int, *, after_reduction: bool) -> None:
        super().__init__(older, newer, width, after_reduction=after_reduction)
        # The keys are positions in the genotype. Its other edges are identities.
        self._ops = nn.ModuleDict({edge: _operation(*_separable(width), *_separable(width)) for edge in "357"})

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        older = self.preprocess0(older)
        node = older + self.preprocess1(newer)
        return torch.cat([node, *(older + edge(node) for edge in self._ops.values())], 1)


class ReductionCell(Cell):
    def __init__(self, older: int, newer: int, width: int, *, after_reduction: bool) -> None:
        super().__init__(older, newer, width, after_reduction=after_reduction)
        self.ops1 = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                nn.Conv2d(width, width, (1, 3), (1, 2), (0, 1), groups=8, bias=False),
                nn.Conv2d(width, width, (3, 1), (2, 1), (1, 0), groups=8, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
                *_pointwise(width, width),
            )
            for _ in range(2)
        )
        self.ops2 = nn.ModuleList(nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(width)) for _ in range(2))

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        inputs = self.preprocess0(older), self.preprocess1(newer)
        return torch.cat(
            [edge(x) for edges in (self.ops1, self.ops2) for edge, x in zip(edges, inputs, strict=True)], 1
        )


class GDAS(nn.Module):
    def __init__(
        self, classes: int, *, cells: int, width: int, reductions: tuple[int, ...], stem_stride: int = 1
    ) -> None:
        super().__init__()
        older = newer = 3 * width
        self.stem = nn.Sequential(nn.Conv2d(3, newer, 3, stem_stride, 1, bias=False), nn.BatchNorm2d(newer))
        self.cells = nn.ModuleList()
        for index in range(cells):
            kind, width = (ReductionCell, 2 * width) if index in reductions else (NormalCell, width)
            self.cells.append(kind(older, newer, width, after_reduction=index - 1 in reductions))
            older, newer = newer, 4 * width
        self.classifier = nn.Linear(newer, classes)

    def forward(self, x: Tensor) -> Tensor:
        older = newer = self.stem(x)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        logits: Tensor = self.classifier(newer.mean((2, 3)))
        return logits


def gdas_key(key: str) -> str | None:
    return None if key.startswith("auxiliary_head.") else key
