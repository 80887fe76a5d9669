"""The drafts of finished runs, which stay until their whole command has ended.

So a command that is stopped goes on without paying again, and one that has ended asks the model afresh when it is
repeated, as a gate must.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from querybench.benchmark.own_model.watch import ALL_CALLS, SALT
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import RecordStore
from querybench.models.storage import remove_folder


@dataclass(frozen=True)
class Assessed:
    """It holds no model, as a sweep gathers one for each of its runs."""

    records: list[Record]
    checksum: str  # the model's
    folder: Path  # likewise, inside the draft of the command


def discard_drafts(store: RecordStore, runs: Sequence[Assessed]) -> None:
    """Unless the cap has cut one of the runs short. A draft that another process holds is left to that one."""
    if any(record.is_partial for run in runs for record in run.records):
        return
    for run in runs:
        with suppress(Timeout), store.open(run.folder.parent.name, on_wait=None) as command:
            for name in (ALL_CALLS, SALT):
                (command.folder / name).unlink(missing_ok=True)
            for record in run.records:
                with suppress(Timeout), store.open(record.experiment.key, on_wait=None) as draft:
                    draft.discard()
            remove_folder(run.folder)
            with suppress(OSError):  # Another model of the same name may be unfinished.
                command.folder.rmdir()
