"""What a finished run keeps until its whole command has ended, so that a stop does not make it pay again."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from querybench.benchmark.records.store import RecordStore
from querybench.models.storage import remove_folder


@dataclass(frozen=True)
class Leftovers:
    """It holds no model, as a sweep gathers one for each of its runs."""

    store: RecordStore
    folder: Path  # the model's, inside the draft of the run
    keys: list[str]  # of the attacks' drafts

    def discard(self) -> None:
        """The caller holds the draft of the run."""
        for key in self.keys:
            with suppress(Timeout), self.store.open(key, on_wait=None) as draft:  # Whoever holds it will do this.
                draft.discard()
        remove_folder(self.folder)
        with suppress(OSError):
            self.folder.parent.rmdir()


def discard_all(runs: Iterable[Leftovers]) -> None:
    for run in runs:
        with suppress(Timeout), run.store.open(run.folder.parent.name, on_wait=None):
            run.discard()
