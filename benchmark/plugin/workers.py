"""Looks after the workers of pytest-xdist, from its controller."""

from contextlib import suppress
from itertools import count
from typing import Any

import pytest

from querybench.benchmark.papers.catalogue import tables
from querybench.benchmark.papers.cell import STUDIES

SEAT = "querybench_seat"


class Seats:
    """Numbers the living workers from 0, for their devices. xdist gives a replacement a new number."""

    def __init__(self) -> None:
        self._taken: set[int] = set()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[SEAT] = seat = next(seat for seat in count() if seat not in self._taken)
        self._taken.add(seat)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._taken.discard(node.workerinput[SEAT])


class Reruns:
    def __init__(self) -> None:
        self._crashed: set[str] = set()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        """A cell whose worker died goes on in another, from where it was. If that dies too, the cell fails."""
        if crashitem.partition("::test_cell[")[2].startswith((*tables(), *STUDIES)) and crashitem not in self._crashed:
            self._crashed.add(crashitem)
            with suppress(NotImplementedError):  # Only --dist load and worksteal can queue a test again.
                sched.mark_test_pending(crashitem)
                report.outcome = "rerun"

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("rerun", "R", "RERUN") if report.outcome == "rerun" and report.nodeid in self._crashed else None
