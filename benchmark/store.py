"""The folder of records. A record grows in parts as images finish, and becomes one file when the last has."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from querybench.benchmark.records import FORMAT_VERSION, Audit, Experiment, Record
from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged


def read_record(path: Path) -> Record:
    try:
        contents = json.loads(path.read_bytes())
        if contents["format"] > FORMAT_VERSION:
            raise QuerybenchError(f"{path} was written by a later querybench. Upgrade to read it.")
        return Record.model_validate(contents)
    except (ValueError, KeyError, TypeError) as error:
        raise QuerybenchError(f"{path} is damaged or is not a record. Move it away, and run its cell again.") from error


def _record_paths(folder: Path) -> list[Path]:
    # Hidden files are other programs' litter, such as the ._ files of macOS.
    return sorted(folder.glob("[!.]*.json"))


def _write_record(path: Path, record: Record) -> None:
    with staged(path) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


class Draft:
    """One experiment's place in the folder, held by one process."""

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / f"{key}.json"
        self._parts = folder / "unfinished" / key

    def finished(self) -> Record | None:
        return read_record(self._path) if self._path.exists() else None

    def parts(self) -> list[Record]:
        return [read_record(path) for path in _record_paths(self._parts)]

    def add(self, part: Record) -> None:
        _write_record(self._parts / f"{part.outcomes[0].image}.json", part)

    def finish(self, image_order: list[int], audit: Audit | None = None) -> Record:
        parts = sorted(self.parts(), key=lambda part: part.finished_at)
        outcomes = {outcome.image: outcome for part in parts for outcome in part.outcomes}
        environments = {
            environment.model_dump_json(): environment for part in parts for environment in part.environments
        }
        record = parts[-1].model_copy(
            update={
                "environments": list(environments.values()),
                "seconds": round(sum(part.seconds for part in parts), 3),
                "outcomes": [outcomes[image] for image in image_order],
                "audit": audit,
            }
        )
        _write_record(self._path, record)
        shutil.rmtree(self._parts)
        return record


class RecordStore:
    def __init__(self, reports: Path) -> None:
        self.folder = reports / "records"

    def paths(self) -> list[Path]:
        return _record_paths(self.folder)

    def records(self) -> list[Record]:
        return [read_record(path) for path in self.paths()]

    def lock(self, name: str) -> FileLock:
        return FileLock(self.folder / "locks" / f"{name}.lock")

    @contextmanager
    def open(self, experiment: Experiment, on_wait: Callable[[], None] | None) -> Iterator[Draft]:
        """A second process that wants the same experiment waits here, and then finds it finished.

        Without `on_wait` it gets a Timeout instead.
        """
        lock = self.lock(experiment.key)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            if on_wait is None:
                raise
            on_wait()
            held = lock.acquire()
        with held:
            yield Draft(self.folder, experiment.key)
