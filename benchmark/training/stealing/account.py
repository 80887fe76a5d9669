"""Counts a training's calls on disk, so that those lost to an interruption still count."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Target


class AccountedTarget(Target):
    def __init__(self, classifier: Callable[..., Tensor], batch_size: int, account: Path) -> None:
        super().__init__(classifier, batch_size)
        self._account = account

    @property
    def total_calls(self) -> int:
        return sum(map(int, self._account.read_text().split()))

    def __call__(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        # Booked before it is sent, as a process that is killed cannot book it afterwards.
        self._book(len(images))
        booked = self.calls + len(images)
        try:
            with true_float32(torch.device(images.device.type)):
                return super().__call__(images, rows)
        finally:
            self._book(self.calls - booked)

    def _book(self, calls: int) -> None:
        if calls:
            with self._account.open("a") as file:
                file.write(f"{calls}\n")
