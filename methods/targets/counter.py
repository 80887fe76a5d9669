"""Counts the images that a model is shown, and keeps them under a cap."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from querybench.models.errors import QuerybenchError


class CapReachedError(QuerybenchError):
    """The calls were not made."""


class QueryCounter:
    def __init__(self, cap: int | None = None) -> None:
        self.calls = 0
        self.cap = cap
        self._reserved = 0
        self._logs: list[BinaryIO] = []

    def add(self, calls: int) -> None:
        """Before they are made, as a process that is killed cannot count them afterwards."""
        if self.cap is not None and calls > 0 and self.calls + self._reserved + calls > self.cap:
            raise CapReachedError(
                "--max-calls allows no more calls. It counts all tries of a command, so run the same one with a "
                "higher cap to go on."
            )
        self.calls += calls
        for log in self._logs:
            log.write(b"%d\n" % calls)

    @contextmanager
    def allowing(self, calls: int | None) -> Iterator[None]:
        """Meanwhile the cap is so many calls from now, if that is a number."""
        cap = self.cap
        if calls is not None:
            self.cap = self.calls + calls
        try:
            yield
        finally:
            self.cap = cap

    @contextmanager
    def reserving(self, calls: int) -> Iterator[None]:
        """Meanwhile keep so many calls under the cap for later."""
        self._reserved += calls
        try:
            yield
        finally:
            self._reserved -= calls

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
    def logging_to(self, path: Path) -> Iterator[None]:
        """Meanwhile also count in a file, which adds up the calls of all tries."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            self._logs.append(file)
            try:
                yield
            finally:
                self._logs.remove(file)


def logged_calls(*paths: Path) -> int:
    # A power cut can leave other bytes at the end of a file.
    return sum(int(line) for path in paths for line in re.findall(rb"-?\d+", path.read_bytes()))
