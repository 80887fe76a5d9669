"""The folder of records. A file that is no record of ours is named and passed over, and is never replaced."""

import gzip
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from querybench.benchmark.records.format import Record
from querybench.models.errors import QuerybenchError
from querybench.models.pictures import check
from querybench.models.storage import file_checksum, remove_folder, staged

Notify = Callable[[str], None]


def notify_on_stderr(text: str) -> None:
    print(f"querybench: {text}", file=sys.stderr, flush=True)


def read_record(path: Path) -> Record:
    try:
        record = Record.model_validate_json(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        for picture in filter(None, (outcome.picture for outcome in record.outcomes)):
            check(picture)
    except (ValueError, EOFError, OSError, SyntaxError, zlib.error) as error:
        faults = {each["type"] for each in error.errors()} if isinstance(error, ValidationError) else set()
        if "less_than_equal" in faults or faults == {"extra_forbidden"}:
            raise QuerybenchError(f"{path} was written by a later querybench. Upgrade to read it.") from error
        raise QuerybenchError(f"{path} is damaged or is not a record.") from error
    return record


class RecordStore:
    def __init__(self, reports: Path, notify: Notify = notify_on_stderr) -> None:
        self.reports, self.folder, self._notify = reports, reports / "records", notify
        self._said: set[str] = set()

    def notify(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notify(text)

    def records(self) -> list[Record]:
        return list(self.read(self.folder).values())

    def read(self, folder: Path, start: str = "[!.]") -> dict[Path, Record]:
        """Hidden files are other programs' litter, such as the ._ files of macOS."""
        whole = self._readable(folder.glob(f"{start}*.json"))
        compact = self._readable(path for path in folder.glob(f"{start}*.json.gz") if path.with_suffix("") not in whole)
        return dict(sorted((whole | compact).items()))

    def _readable(self, paths: Iterable[Path]) -> dict[Path, Record]:
        records = {}
        for path in paths:
            try:
                records[path] = read_record(path)
            except QuerybenchError as error:
                self.notify(f"{error} It is left as it is, and passed over.")
        return records

    def find(self, key: str) -> dict[Path, Record]:
        return {path: each for path, each in self.read(self.folder, key).items() if each.experiment.key == key}

    def write(self, record: Record, *, compact: bool = False) -> None:
        """A compact one is compressed, and has no pictures of the attacked images."""
        key, suffix = record.experiment.key, ".json.gz" if compact else ".json"
        names = chain([f"{key}{suffix}"], (f"{key}.{number}{suffix}" for number in count(2)))
        ours = self.find(key)
        path = next(path for name in names if (path := self.folder / name) in ours or not os.path.lexists(path))
        text = record.model_dump_json(exclude={"outcomes": {"__all__": {"picture"}}} if compact else None).encode()
        with staged(path) as draft:
            draft.write_bytes(gzip.compress(text, mtime=0) if compact else text)

    def keep_copy(self, path: Path) -> None:
        """Of a file that is about to be replaced, and that may hold something that the new one lacks."""
        with staged(self.folder / "replaced" / file_checksum(path)[-8:] / path.name) as draft:
            shutil.copyfile(path, draft)
        self.notify(f"Earlier files that this run replaces are kept in {self.folder / 'replaced'}.")

    def lock(self, name: str) -> FileLock:
        return FileLock(self.folder / "locks" / f"{name}.lock")

    @contextmanager
    def open(self, key: str, on_wait: Callable[[], None] | None) -> Iterator["Draft"]:
        """A second process that wants the same draft waits here. Without `on_wait` it gets a Timeout instead."""
        lock = self.lock(key)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            if on_wait is None:
                raise
            on_wait()
            held = lock.acquire()
        with held:
            yield Draft(self, key)


@dataclass(frozen=True)
class Draft:
    """The place of one experiment, held by one process."""

    store: RecordStore
    key: str

    @property
    def folder(self) -> Path:
        """For all that an unfinished run needs to go on."""
        return self.store.folder / "unfinished" / self.key

    def finished(self) -> Record | None:
        return next(iter(self.store.find(self.key).values()), None)

    def parts(self) -> list[Record]:
        """Format 1 also keeps the finished images of an unfinished run as records."""
        return list(self.store.read(self.folder).values())

    def discard(self) -> None:
        remove_folder(self.folder)
