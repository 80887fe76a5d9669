"""Ends work at a given time, wherever it is."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CLOSING_SECONDS, CLOSING_SHARE = 15, 0.02  # kept for the pages
RING_AGAIN = 3.0  # seconds


class OutOfTime(BaseException):
    """No `except Exception` on the way must take it for a fault."""


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """End the block at that time of `time.monotonic`, wherever it is."""
    ended = threading.Event()

    def stop(*_: object) -> None:
        if not ended.is_set():
            raise OutOfTime if time.monotonic() >= deadline else SystemExit(128 + signal.SIGTERM)

    def ring() -> None:
        wait = deadline - time.monotonic()
        while not ended.wait(max(0, wait)):
            if sys.platform == "win32":
                _thread.interrupt_main(signal.SIGTERM)
            else:  # A real signal also ends a call that blocks.
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            wait = RING_AGAIN  # A finaliser swallows what is raised in it.

    bell, before = threading.Thread(target=ring), signal.signal(signal.SIGTERM, stop)
    try:
        with suppress(OutOfTime):
            bell.start()
            yield
    finally:
        ended.set()
        bell.join()
        signal.signal(signal.SIGTERM, before)


def deadline_after(minutes: float, started: float) -> float:
    return started + max(30 * minutes, (1 - CLOSING_SHARE) * 60 * minutes - CLOSING_SECONDS)
