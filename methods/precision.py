"""The arithmetic that attacks run under."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Turn off TF32, bfloat16 and autocast, and restore the caller's flags afterwards.

    cuDNN uses TF32 by default. Its rounding is larger than the loss differences that the attacks measure.
    """
    backends: Any = torch.backends
    with ExitStack() as restore, torch.autocast(device.type, enabled=False):

        def set_flag(owner: object, flag: str, value: object) -> None:
            # A precision that is only inherited must stay so, and cannot once it has been written to.
            if getattr(owner, flag) != value:
                restore.callback(setattr, owner, flag, getattr(owner, flag))
                setattr(owner, flag, value)

        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        for owner in (backends, backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
            set_flag(owner, "fp32_precision", "ieee")
        set_flag(cudnn, "benchmark", False)
        set_flag(cudnn, "deterministic", True)
        yield


class LowPrecision(nn.Module):
    """A target under autocast. Its rounding hides the attacks' smaller probes, so its figures are another model's."""

    def __init__(self, classifier: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.classifier, self._dtype = classifier, dtype
        self.randomised = getattr(classifier, "randomised", False)
        self.logit_slack = logit_slack(dtype)

    def forward(self, pixels: Tensor, *generators: Sequence[torch.Generator]) -> Tensor:
        with torch.autocast(pixels.device.type, self._dtype):
            logits: Tensor = self.classifier(pixels, *generators)
        return logits.float()


def logit_slack(dtype: torch.dtype) -> float:
    """In another batch the same image gets slightly different logits. This is a share of the largest one."""
    return max(1e-5, 2 * torch.finfo(dtype).eps)
