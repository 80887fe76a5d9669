"""The one retry loop. It keeps several requests in flight, and puts every try on the counter.

Threads only wait for their sockets. All else, the counter included, stays in the caller's thread.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import requests

from querybench.methods.services.exchange import (
    MAX_CONNECTIONS,
    THREAD,
    Failure,
    Reply,
    Request,
    exchange,
    hang_up,
    new_session,
)
from querybench.methods.services.faults import (
    PASSING_FAULTS,
    RATE_LIMIT,
    ServiceError,
    may_have_been_seen,
    rejection,
    retry_after,
    status_of,
)
from querybench.methods.services.pace import Pace
from querybench.methods.targets.counter import QueryCounter
from querybench.models.errors import QuerybenchError

CONCURRENCY = 16
LONGEST_GUESS, ANNOUNCED_WAIT = 30, 10  # seconds

Part = TypeVar("Part")


@dataclass(frozen=True)
class _Flight(Generic[Part]):
    part: Part
    images: int
    pauses: int  # of the pace, when it started
    deadline: float


@dataclass(kw_only=True, eq=False)
class Transport:
    concurrency: int = CONCURRENCY
    rate: float | None = None  # requests a second
    timeout: float = 30  # seconds, for a silence and for a reply's body. A whole exchange may take twice as long.
    retries: int = 5  # in a row
    first_wait: float = 0.5  # seconds; it doubles with each retry, unless the service names a time
    longest_wait: float = 600  # for one answer, in sum
    session: requests.Session = field(default_factory=new_session)
    counter: QueryCounter = field(default_factory=QueryCounter)

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_CONNECTIONS:
            raise QuerybenchError(f"--concurrency cannot be {self.concurrency}. Give 1 to {MAX_CONNECTIONS} requests.")
        if self.rate is not None and not (isinstance(self.rate, int | float) and self.rate >= 1 / 86_400):
            raise QuerybenchError(f"--rate cannot be {self.rate!r}. Give the requests a second, as in 10 or 0.5.")
        self._pace = Pace(self.concurrency, 1 / self.rate if self.rate else 0)

    def deliver(
        self, waiting: deque[Part], request_for: Callable[[Part], Request], receive: Callable[[Part, Reply], None]
    ) -> None:
        """Send each part until its reply is no passing fault. `receive` gets that, and may add parts.

        After an error nothing more is sent, but what is in flight has been paid for, and is still received.
        """
        flights: dict[Future[Reply | Failure], _Flight[Part]] = {}
        errors: list[QuerybenchError] = []
        while flights or (waiting and not errors):
            delay = self._pace.delay(len(flights)) if waiting and not errors else math.inf
            first = next(iter(flights), None)
            first = next((future for future in flights if future.done()), first)
            left = flights[first].deadline - time.monotonic() if first else math.inf
            try:
                if first and (first.done() or left <= 0):
                    self._land(first, flights.pop(first), waiting, receive)
                elif not delay:
                    part = waiting.popleft()
                    future, flights[future] = self._launch(part, request_for(part))
                elif flights:
                    wait(flights, min(delay, left), FIRST_COMPLETED)
                else:
                    time.sleep(delay)
            except QuerybenchError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _launch(self, part: Part, request: Request) -> tuple[Future[Reply | Failure], _Flight[Part]]:
        self.counter.add(request.images)
        self._pace.start()
        future: Future[Reply | Failure] = Future()
        # Not a pool's thread, which Python would wait for at exit, however slowly the service sends its headers.
        threading.Thread(
            target=lambda: future.set_result(exchange(self.session, request, self.timeout)), name=THREAD, daemon=True
        ).start()
        return future, _Flight(part, request.images, self._pace.pauses, time.monotonic() + 2 * self.timeout)

    def _land(
        self,
        future: Future[Reply | Failure],
        flight: _Flight[Part],
        waiting: deque[Part],
        receive: Callable[[Part, Reply], None],
    ) -> None:
        result = (
            future.result() if future.done() else Failure(f"did not finish its reply within {2 * self.timeout:g} s")
        )
        if not may_have_been_seen(result):
            self.counter.add(-flight.images)
        if isinstance(result, Failure) and not result.passing:
            raise ServiceError(result.what)
        if isinstance(result, Reply) and status_of(result) not in PASSING_FAULTS:
            self._pace.answered(well=status_of(result) == 200)
            return receive(flight.part, result)
        waiting.appendleft(flight.part)
        return self._back_off(result, news=flight.pauses == self._pace.pauses)

    def _back_off(self, result: Reply | Failure, news: bool) -> None:
        """A fault is no news if its request was already in flight at the last one."""
        pace, asked = self._pace, retry_after(result)
        fault = result.what if isinstance(result, Failure) else rejection(result)
        limited = isinstance(result, Reply) and status_of(result) == RATE_LIMIT
        seconds = asked or min(LONGEST_GUESS, self.first_wait * 2 ** min(pace.faults + pace.limits, 20)) * news
        if silence := isinstance(result, Failure) and result.silence:
            hang_up(self.session)  # A server with one thread attends to no other connection while one is kept.
        if news:
            pace.slow_down(silence)
            pace.faults, pace.limits = pace.faults + (not limited), pace.limits + limited
        if pace.faults > self.retries:
            raise ServiceError(f"{fault}, {pace.faults} times in a row")
        if seconds > self.longest_wait:
            raise ServiceError(f"{fault} and asks to wait {seconds:,.0f} s", "Wait")
        if news and pace.waited + seconds > self.longest_wait:
            raise ServiceError(f"still {fault} after {pace.waited:,.0f} s", "Check its quota")
        if news and seconds >= ANNOUNCED_WAIT:
            logging.getLogger(__name__).warning("querybench: waiting %.0f s, as the service %s", seconds, fault)
        pace.pause(seconds)
