"""The arithmetic that attacks run under."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch


class _Flag(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], None]

    def set(self, value: object) -> None:
        # A precision that is only inherited must stay so, and cannot once it has been written to.
        with suppress(RuntimeError):
            if self.read() == value:
                return
        self.write(value)


def _attribute(owner: object, name: str) -> _Flag:
    return _Flag(partial(getattr, owner, name), partial(setattr, owner, name))


def _exact_flags() -> list[tuple[_Flag, object]]:
    """Each with its value for true float32. A flag stands before those that follow it."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    owners = backends, cudnn, backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    return [
        # torch.export and torch.compile still read these two older flags, which raise if the newer ones disagree.
        (_attribute(cudnn, "allow_tf32"), False),
        (_Flag(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision), "highest"),
        *((_attribute(owner, "fp32_precision"), "ieee") for owner in owners),
        (_attribute(cudnn, "benchmark"), False),
        (_attribute(cudnn, "deterministic"), True),
    ]


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Turn off TF32, bfloat16 and autocast, and restore the caller's flags afterwards.

    cuDNN uses TF32 by default. Its rounding is larger than the loss differences that the attacks measure.
    """
    flags = []
    for flag, exact in _exact_flags():
        with suppress(RuntimeError):  # An older flag, which the caller's newer ones contradict already.
            flags.append((flag, exact, flag.read()))
    try:
        for flag, exact, _ in flags:
            flag.set(exact)
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for flag, _, before in flags:
            flag.set(before)


def logit_slack(dtype: torch.dtype) -> float:
    """In another batch the same image gets slightly different logits. This is a share of the largest one."""
    return max(1e-5, 2 * torch.finfo(dtype).eps)
