"""Writes into a results folder, and never replaces or deletes a file there that is not as querybench left it."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, count
from pathlib import Path

from querybench.benchmark.records.store import RecordStore
from querybench.models.storage import staged


@dataclass(frozen=True)
class Costly:
    """Contents that are made only if the file on disk came from other `inputs`."""

    inputs: str
    make: Callable[[], bytes]


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]


class Written:
    """A group of files. Its list has a line for each version: digests of the contents and inputs, and the name."""

    def __init__(self, store: RecordStore, group: str) -> None:
        self._store, self.list = store, store.folder / "written" / f"{group}.txt"
        text = self.list.read_text(encoding="utf-8", errors="replace") if self.list.exists() else ""
        self._versions: dict[str, dict[str, str]] = {}
        for parts in (line.split(" ", 2) for line in text.splitlines() if line.count(" ") >= 2):
            self._versions.setdefault(parts[2], {})[parts[0]] = parts[1]

    def write(self, name: str, contents: bytes | Costly, looks_ours: Callable[[bytes, bytes], bool]) -> Path:
        """If another's file has the name, ours goes beside it.

        `looks_ours(old, new)` speaks for a file that is on no list, as in a folder that has none. A copy is kept.
        """
        usual, found_at = self._store.reports / name, cache(self._found)
        inputs = _digest(contents.inputs.encode()) if isinstance(contents, Costly) else "-"
        if isinstance(contents, Costly):
            if self._versions.get(name, {}).get(found_at(name)) == inputs:
                return usual
            contents = contents.make()
        digest = _digest(contents)
        unlisted = name not in self._versions and found_at(name) not in ("", digest)
        if unlisted and looks_ours(usual.read_bytes(), contents):
            self._store.keep_copy(usual)
            self._note(name, found_at(name), "-")
        stem, _, suffix = name.rpartition(".")
        names = chain([name], (f"{stem}.querybench{number if number > 1 else ''}.{suffix}" for number in count(1)))
        name = next(each for each in names if found_at(each) == digest or self._is_free(each, found_at(each)))
        if (path := self._store.reports / name) != usual:
            self._store.notify(f"{usual} is not as querybench wrote it, so it stays. The new one is {path.name}.")
        if found_at(name) != digest:
            self._note(name, digest, inputs)
            with staged(path, durable=False) as draft:  # Waiting for the disk would take longer than many an attack.
                draft.write_bytes(contents)
        self._versions[name] = {digest: inputs}
        return path

    def remove_all_but(self, kept: Collection[Path]) -> None:
        for name in list(self._versions):
            if (path := self._store.reports / name) not in kept and self._is_free(name, self._found(name)):
                path.unlink(missing_ok=True)
                del self._versions[name]

    def lines(self) -> str:
        versions = sorted(self._versions.items())
        return "".join(f"{digest} {inputs} {name}\n" for name, each in versions for digest, inputs in each.items())

    def _found(self, name: str) -> str:
        path = self._store.reports / name
        return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else ""

    def _is_free(self, name: str, found: str) -> bool:
        return not os.path.lexists(self._store.reports / name) or found in self._versions.get(name, ())

    def _note(self, name: str, digest: str, inputs: str) -> None:
        """Before the file is written, so that a stop in between leaves both versions on the list."""
        self._versions.setdefault(name, {})[digest] = inputs
        with self.list.open("a", encoding="utf-8") as file:
            file.write(f"{digest} {inputs} {name}\n")


@contextmanager
def writing(store: RecordStore, group: str) -> Iterator[Written]:
    with store.lock(f"written-{group}"):
        written = Written(store, group)
        written.list.parent.mkdir(exist_ok=True)
        yield written
        with staged(written.list) as draft:
            draft.write_text(written.lines(), encoding="utf-8")
