"""Decides whether a point fools a randomised target more often than not, by Wald's sequential test.

If it does not, the likelihood ratio is a supermartingale, and ever reaches 1/α with a probability of α at most. An
image's k-th try has α = RISK / (k (k + 1)). These add up to RISK, however many tries the budget allows.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

RISK = 0.01  # that an image is ever called broken by luck
LIKELY = 0.9  # The test is quickest to pass a point that fools the target this often.
HIT, MISS = math.log(LIKELY / 0.5), math.log((1 - LIKELY) / 0.5)
HOPELESS = -2.0  # two misses at the outset


def shares_that_hold(
    fools: Callable[[Tensor], Tensor], tries: Tensor, affords: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """For each point the share of its repeats that fooled the target, or zero if it did not hold.

    `fools` asks once more about the points at some positions. `affords` says which of those may be asked.
    """
    needed = (tries * (tries + 1) / RISK).log()
    hits, misses, evidence = (torch.zeros_like(needed) for _ in range(3))
    open_ = torch.arange(len(tries), device=tries.device)
    while len(open_ := open_[affords(open_)] if affords else open_):
        fooled = fools(open_)
        hits[open_] += fooled
        misses[open_] += ~fooled
        evidence = HIT * hits + MISS * misses
        open_ = open_[((evidence > HOPELESS) & (evidence < needed))[open_]]
    return (hits / (hits + misses)).where(evidence >= needed, 0)
