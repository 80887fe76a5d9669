"""What a job does. It goes on from what is on disk, so one that is pre-empted or out of time is just queued again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import submitit

from querybench.benchmark.analysis.estimates import rejected_in
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reproduction.planning import planning
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True)
class Task(submitit.helpers.Checkpointable):
    """As a Checkpointable, submitit queues it again when Slurm signals that its time is up."""

    title: str
    work: Callable[[], object]
    repeatable: bool = False  # It is sent again if something that it follows is new.

    def __call__(self) -> None:
        self.work()


def run_cell(spec: RunSpec, cell: Cell) -> None:
    with planning(spec, print) as planner:
        record = planner.record(cell, RecordStore(spec.reports), partial(print, "Waiting for another."))
    if rejected := rejected_in(record):
        raise QuerybenchError(f"Claimed successes failed verification: {len(rejected)}.")
