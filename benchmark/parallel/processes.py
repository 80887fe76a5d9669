"""Processes that work through a run's cells from the other end.

A cell has one thread, so on a CPU several run side by side. The others only write records. The run reads them when
it gets there, and does itself whatever they left or failed at.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from multiprocessing.connection import wait

from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reproduction.planning import planning
from querybench.benchmark.reproduction.presets import QUICK, QUICK_IMAGES

WORTHWHILE_IMAGES = 70  # in all the cells. With fewer, starting PyTorch again is not worth it.
MAX_PROCESSES = 4


@contextmanager
def in_other_processes(count: int, work: Callable[..., None], *arguments: object) -> Iterator[None]:
    """They end with the block, or with this process."""
    with ExitStack() as cleanup:
        for _ in range(count):
            process = multiprocessing.get_context("spawn").Process(target=_serve, args=(work, *arguments), daemon=True)
            process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.terminate)
        yield


def processes_for(spec: RunSpec, cores: int) -> int:
    return max(1, min(cores // (spec.threads or 1), MAX_PROCESSES)) if spec.device.type == "cpu" else 1


def sharing_cells(spec: RunSpec, cells: list[Cell], cores: int) -> AbstractContextManager[None]:
    """Only under the quick preset, whose models are small enough for each process to hold its own."""
    worthwhile = spec.preset == QUICK.name and len(cells) * (spec.images or QUICK_IMAGES) >= WORTHWHILE_IMAGES
    others = min(processes_for(spec, cores), len(cells)) - 1 if worthwhile else 0
    return in_other_processes(others, _record_all, spec, cells[::-1])


def _serve(work: Callable[..., None], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the run ends the other processes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # This lets a half-written file be removed.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    work(*arguments)


def _record_all(spec: RunSpec, cells: list[Cell]) -> None:
    with planning(spec, lambda _: None) as planner:
        for cell in cells:
            with suppress(Exception):  # The run meets the same fault, and tells of it.
                planner.record(cell, RecordStore(spec.reports, lambda _: None), on_wait=None)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os.kill(os.getpid(), signal.SIGTERM)
