"""A network whose copies, each with weights of its own, run as one without the cost of `vmap`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor, nn


class SideBySide(nn.Module, ABC):
    """The inputs and each of the weights have the copies as their first dimension."""

    @abstractmethod
    def prepare(self, images: Tensor) -> Tensor:
        """The part that has no weights."""

    @abstractmethod
    def finish(self, prepared: Tensor, weights: Mapping[str, Tensor]) -> Tensor: ...

    def forward(self, images: Tensor) -> Tensor:
        return self.finish(self.prepare(images[None]), {name: each[None] for name, each in self.named_parameters()})[0]
