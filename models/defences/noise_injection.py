"""Parametric Noise Injection: He, Rakin and Fan (CVPR 2019), on the weights and with one learnt scale for each layer.

The authors' code draws one set of weights for a whole batch. Here each image gets its own, so that no outcome depends
on the batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call


class NoiseInjected(nn.Module):
    randomised = True
    random_weights = True  # So its layers may be neither folded nor compiled.

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self._layers = {name: each for name, each in network.named_modules() if isinstance(each, nn.Conv2d | nn.Linear)}
        for layer in self._layers.values():
            layer.alpha_w = nn.Parameter(torch.full((1,), 0.25))

    def forward(self, pixels: Tensor, generators: Sequence[torch.Generator] | None = None) -> Tensor:
        scales = {name: layer.get_parameter("alpha_w") * layer.weight.std() for name, layer in self._layers.items()}
        outputs = []
        for row, image in enumerate(pixels.split(1)):
            weights = {}
            for name, layer in self._layers.items():
                noise = layer.weight.new_empty(layer.weight.shape)
                noise.normal_(generator=generators[row] if generators else None)
                weights[f"{name}.weight"] = layer.weight + scales[name] * noise
            outputs.append(functional_call(self.network, weights, (image,)))
        return torch.cat(outputs)
