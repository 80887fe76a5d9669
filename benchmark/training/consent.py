"""Asks before long work."""

import sys

from querybench.benchmark.training.costs import describe_duration
from querybench.models.errors import QuerybenchError

LONG_SECONDS = 30 * 60


class DeclinedError(QuerybenchError):
    """The user has not agreed."""


def agrees(estimate: str) -> bool:
    """Never without a terminal."""
    return sys.stdin.isatty() and input(f"{estimate} Go on? [y/N] ").strip().lower() in ("y", "yes")


def ask_if_long(seconds: float) -> None:
    if seconds <= LONG_SECONDS:
        return
    estimate = f"From its start, this training takes about {describe_duration(seconds)} on this device."
    if not agrees(estimate):
        raise DeclinedError(f"{estimate} Pass --yes to go on.")
