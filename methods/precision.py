"""The arithmetic that attacks run under."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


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
