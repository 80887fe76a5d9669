"""The classifier under attack, as the framework calls it."""

from collections.abc import Callable

import torch
from torch import Tensor

from querybench.models.errors import QuerybenchError


class Target:
    """Calls a classifier in batches of a bounded size, without gradients, and totals the images it is shown."""

    def __init__(self, classifier: Callable[[Tensor], Tensor], batch_size: int) -> None:
        self._classifier = classifier
        self._batch_size = batch_size
        self.calls = 0

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        self.calls += len(images)
        logits = torch.cat([self._classifier(part) for part in images.split(self._batch_size)])
        # argmax takes NaN for the largest score, so it would pass for a misclassification.
        if not logits.isfinite().all():
            if not images.isfinite().all():
                raise QuerybenchError(
                    "The attack sent the target an image with NaN or infinite pixels. Fix the attack."
                )
            raise QuerybenchError("The target returned NaN or infinite scores. Check its weights and preprocessing.")
        return logits
