"""Processes that work through a run's cells from the other end.

A few images on a small network gain nothing from a second thread, but two cells side by side do. A helper only writes
records. The run reads them when it gets there, and does itself whatever a helper left or failed at.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path

import torch
from filelock import Timeout

from querybench.benchmark.cells import Cell
from querybench.benchmark.planning import Planner
from querybench.benchmark.presets import QUICK
from querybench.benchmark.recording import complete
from querybench.benchmark.store import RecordStore
from querybench.benchmark.supplies import Supplies
from querybench.models.errors import USER_ERRORS

MIN_CELLS = 12  # With fewer, starting PyTorch again is not worth it.
MAX_PROCESSES = 4
FEW_IMAGES = 20


@contextmanager
def helping(planner: Planner, cells: list[Cell], reports: Path) -> Iterator[None]:
    """Turn PyTorch's threads into processes, if the run is a small one of the quick preset on a CPU."""
    threads = torch.get_num_threads()
    with ExitStack() as cleanup:
        if planner.preset is QUICK and planner.device.type == "cpu" and (planner.images or 0) <= FEW_IMAGES:
            # Also with no helper: threads change the rounding, and a cell must not depend on what else was selected.
            cleanup.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
            arguments = cells[::-1], reports, planner.images, planner.budget, planner.seed, planner.batch_size
            for _ in range(min(threads, MAX_PROCESSES) - 1 if len(cells) >= MIN_CELLS else 0):
                helper = multiprocessing.get_context("spawn").Process(target=_help, args=arguments, daemon=True)
                helper.start()
                cleanup.callback(helper.join)
                cleanup.callback(helper.terminate)
        yield


def _help(cells: list[Cell], reports: Path, images: int | None, budget: int | None, seed: int, batch_size: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the run ends its helpers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # This lets a half-written file be removed.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    device, store = torch.device("cpu"), RecordStore(reports)
    supplies = Supplies(QUICK, device, lambda _: None)
    planner = Planner(
        preset=QUICK, supplies=supplies, device=device, images=images, budget=budget, seed=seed, batch_size=batch_size
    )
    for cell in cells:
        with suppress(Timeout, *USER_ERRORS):
            plan = planner.plan(cell)
            with store.open(plan.experiment, on_wait=None) as draft:
                if not draft.finished():
                    complete(plan, draft, lambda _: None)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os.kill(os.getpid(), signal.SIGTERM)
