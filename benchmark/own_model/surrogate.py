"""A user's module as an attack's own network."""

import torch
from torch import Tensor, nn

from querybench.models.errors import QuerybenchError
from querybench.models.user.outputs import Reading
from querybench.models.user.unwrapping import table_of


class Surrogate(nn.Module):
    """Gives logits and their gradient, whatever form the module returns its scores in."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, examples: Tensor) -> None:
        super().__init__()
        self.module, self._dtype = module, dtype
        with torch.enable_grad():
            output = self._call(examples.clone().requires_grad_())
            gives_images = isinstance(output, Tensor) and output.shape == examples.shape  # as an auto-encoder does
            table = output if isinstance(output, Tensor) and gives_images else table_of(output, len(examples))
        if not table.requires_grad:
            raise QuerybenchError("An attack's own network gave no gradient. Make it return scores, without no_grad().")
        self._reading = None if gives_images else Reading.of(table.detach())

    def _call(self, pixels: Tensor) -> object:
        return self.module(pixels.to(self._dtype, copy=True))

    def forward(self, pixels: Tensor) -> Tensor:
        output = self._call(pixels)
        if self._reading:
            return self._reading.logits(table_of(output, len(pixels)))
        assert isinstance(output, Tensor)
        return output.float()
