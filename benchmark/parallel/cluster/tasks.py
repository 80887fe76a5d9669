"""What a job does. It goes on from what is on disk, so one that is pre-empted or out of time is just queued again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import submitit

from querybench.benchmark.engine.recording import complete
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reproduction.options import RunOptions
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True)
class Task(submitit.helpers.Checkpointable):
    """As a Checkpointable, submitit queues it again when Slurm signals that its time is up."""

    title: str
    work: Callable[[], object]

    def __call__(self) -> None:
        self.work()


@dataclass
class CellTask:
    options: RunOptions
    cell: Cell
    _under_attack: int = 0  # images at once; 0 until the attack starts
    _finished: int = 0  # images, in this attempt

    @property
    def title(self) -> str:
        return self.cell.name

    def __call__(self) -> None:
        with self.options.planner(print) as planner:
            plan = planner.plan(self.cell)
            with RecordStore(self.options.reports).open(
                plan.experiment, partial(print, "Waiting for another.")
            ) as draft:
                if not (record := draft.finished()):
                    self._under_attack = min(len(plan.job.images) - len(draft.outcomes()), plan.job.batching.places)
                    record = complete(plan, draft, self._advance)
        if rejected := Result.of(self.cell, record).rejected:
            raise QuerybenchError(f"Claimed successes failed verification: {len(rejected)}.")

    def _advance(self, images: int) -> None:
        self._finished += images

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Only finished images are kept. If the time sufficed for none, the next attempt takes fewer at once."""
        stalled = self._under_attack and not self._finished
        options = replace(self.options, batch_size=max(1, self._under_attack // 4)) if stalled else self.options
        return submitit.helpers.DelayedSubmission(CellTask(options, self.cell))
