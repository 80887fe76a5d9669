"""Asks before long work."""

import sys

from querybench.benchmark.training.costs import describe_duration
from querybench.models.errors import QuerybenchError

LONG_SECONDS = 30 * 60


class DeclinedError(QuerybenchError):
    """The user has not agreed."""


def ask_if_long(seconds: float) -> None:
    if seconds <= LONG_SECONDS:
        return
    estimate = f"From its start, this training takes about {describe_duration(seconds)} on this device."
    if not sys.stdin.isatty() or input(f"{estimate} Go on? [y/N] ").strip().lower() not in ("y", "yes"):
        raise DeclinedError(f"{estimate} Pass --yes to go on.")
