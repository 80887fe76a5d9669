"""How far two answers to one question may lie apart. Each function gives a number for each row of logits.

Only the leading logits count. A class that is masked with -1e9 would otherwise excuse any difference.
"""

import torch
from torch import Tensor

REACH = 100  # A class that lies further below the top has no probability in float32.
LAST_PLACES = 4 * torch.finfo(torch.float32).eps


def are_leading(logits: Tensor) -> Tensor:
    return logits > logits.amax(-1, keepdim=True) - REACH


def logit_scale(logits: Tensor) -> Tensor:
    """The spread of the leading logits. Rounding also grows with their size, which counts up to a point."""
    top = logits.amax(-1)
    lowest = logits.where(are_leading(logits), top[..., None]).amin(-1)
    return (top - lowest).maximum(top.abs().clamp(1, REACH))


def tolerance(logits: Tensor, share: float) -> Tensor:
    return share * logit_scale(logits) + LAST_PLACES * logits.amax(-1).abs()


def logit_change(earlier: Tensor, now: Tensor) -> Tensor:
    floor = earlier.amax(-1, keepdim=True) - REACH
    return (earlier.maximum(floor) - now.maximum(floor)).abs().amax(-1)


def differ(earlier: Tensor, now: Tensor, share: float) -> bool:
    """By more than that share of the largest row's scale."""
    return not logit_change(earlier, now).max() <= tolerance(earlier, share).max()
