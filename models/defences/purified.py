"""A classifier behind a purifier."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def straight_through(pixels: Tensor, purified: Tensor) -> Tensor:
    """`purified`, with the gradient of the identity. A purifier's own gradient is zero almost everywhere."""
    return purified + (pixels - pixels.detach()) if pixels.requires_grad else purified


class Purified(nn.Module):
    def __init__(self, purifier: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.purifier, self.classifier = purifier, classifier
        self.randomised = getattr(purifier, "randomised", False)

    def forward(self, pixels: Tensor, *generators: Sequence[torch.Generator]) -> Tensor:
        logits: Tensor = self.classifier(self.purifier(pixels, *generators))
        return logits
