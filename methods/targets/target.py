"""The classifier under attack, as the framework calls it."""

from collections.abc import Callable

import torch
from torch import Tensor

from querybench.methods.randomness import Streams
from querybench.methods.targets.precision import logit_slack
from querybench.models.errors import QuerybenchError


class Target:
    """Calls a classifier in batches of a bounded size, without gradients, and totals the images it is shown.

    A classifier whose `randomised` is true also takes a generator for each image. `rows` says which of `streams` an
    image draws from, so that its answers do not depend on the other images.
    """

    def __init__(self, classifier: Callable[..., Tensor], batch_size: int, streams: Streams | None = None) -> None:
        self._classifier, self._batch_size, self._streams = classifier, batch_size, streams
        self.randomised: bool = getattr(classifier, "randomised", False)
        self.logit_slack: float = getattr(classifier, "logit_slack", logit_slack(torch.float32))
        self.calls = 0
        self.resends: Tensor | None = None  # how often a remote classifier had to resend each image of the last call

    def with_gradients(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """One batch, neither counted nor checked. Only the white-box check needs its gradients."""
        if self.randomised and self._streams and rows is not None:
            return self._classifier(images, self._streams.of(rows))
        return self._classifier(images)

    @torch.no_grad()
    def __call__(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        self.calls += len(images)
        parts = [slice(first, first + self._batch_size) for first in range(0, len(images), self._batch_size)]
        try:
            logits = torch.cat([self.with_gradients(images[at], None if rows is None else rows[at]) for at in parts])
        finally:
            if take_resends := getattr(self._classifier, "take_resends", None):
                self.resends = take_resends().to(images.device)
                self.calls += int(self.resends.sum())
        # argmax takes NaN for the largest score, so it would pass for a misclassification.
        if not logits.isfinite().all():
            if not images.isfinite().all():
                raise QuerybenchError(
                    "The attack sent the target an image with NaN or infinite pixels. Fix the attack."
                )
            raise QuerybenchError("The target returned NaN or infinite scores. Check its weights and preprocessing.")
        return logits
