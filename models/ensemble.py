"""Several surrogates as one network."""

import torch
from torch import Tensor, nn


class Ensemble(nn.ModuleList):
    def forward(self, pixels: Tensor) -> Tensor:
        return torch.stack([member(pixels) for member in self]).mean(0)


def members_of(network: nn.Module) -> list[nn.Module]:
    return list(network) if isinstance(network, Ensemble) else [network]
