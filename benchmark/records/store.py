"""The folder of records. A record grows in parts as images finish, and becomes one file when the last has."""

import gzip
import json
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from querybench.benchmark.records.format import FORMAT_VERSION, Experiment, Outcome, Record
from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged


def read_record(path: Path) -> Record:
    try:
        contents = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        if contents["format"] > FORMAT_VERSION:
            raise QuerybenchError(f"{path} was written by a later querybench. Upgrade to read it.")
        return Record.model_validate(contents)
    except (ValueError, KeyError, TypeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise QuerybenchError(f"{path} is damaged or is not a record. Move it away, and run its cell again.") from error


def _record_paths(folder: Path) -> list[Path]:
    # Hidden files are other programs' litter, such as the ._ files of macOS.
    whole = set(folder.glob("[!.]*.json"))
    return sorted(whole | {path for path in folder.glob("[!.]*.json.gz") if path.with_suffix("") not in whole})


def _write_record(path: Path, record: Record) -> None:
    with staged(path) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


class Draft:
    """One experiment's place in the folder, held by one process."""

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / f"{key}.json"
        self.folder = folder / "unfinished" / key

    def finished(self) -> Record | None:
        return next((read_record(path) for path in (self._path, Path(f"{self._path}.gz")) if path.exists()), None)

    def parts(self) -> list[Record]:
        return [read_record(path) for path in _record_paths(self.folder)]

    def outcomes(self) -> list[Outcome]:
        """Of the images that are finished so far."""
        return [outcome for part in self.parts() for outcome in part.outcomes]

    def add(self, part: Record) -> None:
        _write_record(self.folder / f"{part.outcomes[0].image}.json", part)

    def joined(self, image_order: list[int]) -> Record:
        parts = sorted(self.parts(), key=lambda part: part.finished_at)
        outcomes = {outcome.image: outcome for part in parts for outcome in part.outcomes}
        environments = {
            environment.model_dump_json(): environment for part in parts for environment in part.environments
        }
        return parts[-1].model_copy(
            update={
                "environments": list(environments.values()),
                "seconds": round(sum(part.seconds for part in parts), 3),
                "outcomes": [outcomes[image] for image in image_order],
            }
        )

    def finish(self, record: Record) -> None:
        _write_record(self._path, record)
        shutil.rmtree(self.folder)


class RecordStore:
    def __init__(self, reports: Path) -> None:
        self.reports, self.folder = reports, reports / "records"

    def paths(self) -> list[Path]:
        return _record_paths(self.folder)

    def records(self) -> list[Record]:
        return [read_record(path) for path in self.paths()]

    def add_compact(self, record: Record) -> None:
        """Compressed, and without its pictures of the attacked images."""
        bare = record.model_copy(
            update={"outcomes": [each.model_copy(update={"picture": None}) for each in record.outcomes]}
        )
        with staged(self.folder / f"{record.experiment.key}.json.gz") as draft:
            draft.write_bytes(gzip.compress(bare.model_dump_json().encode(), mtime=0))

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
