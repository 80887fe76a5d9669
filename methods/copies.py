"""A copy of an attack's own network for each image, held as one row of weights, and its fine-tuning."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from querybench.models.classifier import Classifier

# The weights of all images under attack. Fine-tuning and moving images in and out need about as much again.
MAX_HELD_WEIGHTS = 2**29
# Copies that run side by side. Beyond this, grouped convolutions are slower than one copy after another.
MAX_VECTORISED_WEIGHTS = {"cpu": 2**21, "cuda": 2**25}


class Copies:
    def __init__(self, network: nn.Module) -> None:
        # Fine-tuning passes the same inputs many times, so they are normalised once, outside the copies.
        self._normalise = network.normalise if isinstance(network, Classifier) else torch.clone
        self._network = network.network if isinstance(network, Classifier) else network
        self._parameters = dict(self._network.named_parameters())
        self._sizes = [parameter.numel() for parameter in self._parameters.values()]

    @property
    def capacity(self) -> int:
        """How many images can have a copy at once."""
        return max(1, MAX_HELD_WEIGHTS // sum(self._sizes))

    def fresh(self, count: int) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self._parameters.values()]).repeat(count, 1)

    def predict(self, weights: Tensor, inputs: Tensor, where: Tensor) -> Tensor:
        """Send each image's inputs (batch, several, C, H, W) through its copy. Only the rows in `where` come back."""
        return torch.cat([self._forward(weights[rows], self._normalise(inputs[rows])) for rows in self._groups(where)])

    def fine_tune(
        self, weights: Tensor, inputs: Tensor, loss_of: Callable[[Tensor, Tensor], Tensor], steps: Tensor, rate: float
    ) -> None:
        """Give each row of `weights` its number of `steps` with a new Adam, in place.

        `loss_of(outputs, rows)` gives one loss for each of those rows.
        """
        for rows in self._groups(steps > 0):
            tuned, their_inputs = weights[rows].requires_grad_(), self._normalise(inputs[rows])
            optimiser = torch.optim.Adam([tuned], rate)
            last_steps = set(steps[rows].tolist())
            for step in range(1, max(last_steps) + 1):
                with torch.enable_grad():
                    loss = loss_of(self._forward(tuned, their_inputs), rows).sum()
                (tuned.grad,) = torch.autograd.grad(loss, tuned)
                optimiser.step()
                if step in last_steps:
                    done = steps[rows] == step
                    weights[rows[done]] = tuned.detach()[done]

    def _groups(self, where: Tensor) -> list[Tensor]:
        size = max(1, MAX_VECTORISED_WEIGHTS[where.device.type] // sum(self._sizes))
        return [rows for rows in where.nonzero().flatten().split(size) if len(rows)]

    def _forward(self, weights: Tensor, inputs: Tensor) -> Tensor:
        def one_copy(row: Tensor, images: Tensor) -> Tensor:
            pieces = zip(self._parameters.items(), row.split(self._sizes), strict=True)
            parameters = {name: piece.view(parameter.shape) for (name, parameter), piece in pieces}
            outputs: Tensor = functional_call(self._network, parameters, (images,), tie_weights=False)
            return outputs

        return one_copy(weights[0], inputs[0])[None] if len(weights) == 1 else vmap(one_copy)(weights, inputs)
