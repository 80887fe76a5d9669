"""The one counter of the images that a model is shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from querybench.models.errors import QuerybenchError


class CapReachedError(QuerybenchError):
    """The calls were not made."""


class Meter:
    def __init__(self, cap: int | None = None) -> None:
        self.calls, self.cap = 0, cap
        self._accounts: list[BinaryIO] = []

    def add(self, calls: int) -> None:
        """Before they are made, as a process that is killed cannot count them afterwards."""
        if self.cap is not None and calls > 0 and self.calls + calls > self.cap:
            raise CapReachedError("The model has seen all the images that --max-calls allows. Raise it to go on.")
        self.calls += calls
        for account in self._accounts:
            account.write(b"%d\n" % calls)

    @contextmanager
    def showing(self, images: int) -> Iterator[None]:
        """A pass that ends in an error is taken back: the model ran out of memory, say, or refused it."""
        self.add(images)
        try:
            yield
        except BaseException:
            self.add(-images)
            raise

    @contextmanager
    def booking(self, account: Path) -> Iterator[None]:
        """Meanwhile also count in a file, which adds up the calls of all tries."""
        account.parent.mkdir(parents=True, exist_ok=True)
        with account.open("ab", buffering=0) as file:
            self._accounts.append(file)
            try:
                yield
            finally:
                self._accounts.remove(file)


def booked(*accounts: Path) -> int:
    # A power cut can leave other bytes at the end of a file.
    return sum(int(line) for account in accounts for line in re.findall(rb"-?\d+", account.read_bytes()))
