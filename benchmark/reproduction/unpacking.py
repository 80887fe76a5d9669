"""Finds files in a download, which may be folders, zip or tar archives, or archives that were cut into parts."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import IO

ARCHIVE = re.compile(r"(.*?\.(?:zip|tar\.(?:gz|bz2|xz)|tar|tgz|rar|7z))(?:[._-](?:part[._-]?)?(?:\d+|[a-z]{2}))?", re.I)
CHECKPOINT = re.compile(r".*\.(?:pth|pt|ckpt)\.tar", re.I)  # These are no archives, whatever their name.
FAULTS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class Found:
    name: PurePosixPath  # with the folders and archives that it lies in
    path: Path


@dataclass(frozen=True)
class Unpacker:
    wanted: Callable[[PurePosixPath], bool]
    scratch: Path  # for what comes out of archives
    report: Callable[[str], None]

    def search(self, places: Sequence[Path]) -> Iterator[Found]:
        paths = [
            path for place in places for path in (sorted(place.rglob("*")) if place.is_dir() else _with_parts(place))
        ]
        yield from self._among(
            [Found(PurePosixPath(path.absolute().as_posix()), path) for path in dict.fromkeys(paths) if path.is_file()]
        )

    def _among(self, files: list[Found]) -> Iterator[Found]:
        archives = defaultdict(list)
        for file in files:
            if self.wanted(file.name):
                yield file
            elif whole := _archive_of(file.name.name):
                archives[file.name.with_name(whole)].append(file)
        for name, parts in archives.items():
            inside: list[Found] = []
            try:
                inside.extend(self._unpack(name, self._joined(parts)))
            except FAULTS:
                self.report(f"{name}: it is damaged, lacks a part, or is no zip or tar archive. Unpack it yourself.")
            yield from self._among(inside)

    def _joined(self, parts: list[Found]) -> Path:
        if len(parts) == 1:
            return parts[0].path
        with (whole := Path(mkdtemp(dir=self.scratch)) / "whole").open("wb") as joined:
            for part in sorted(parts, key=lambda part: (len(part.name.name), part.name.name)):
                with part.path.open("rb") as file:
                    shutil.copyfileobj(file, joined)
        return whole

    def _unpack(self, name: PurePosixPath, archive: Path) -> Iterator[Found]:
        for member, contents in _members(archive):
            if self.wanted(inner := name / member.lstrip("/")) or _archive_of(inner.name):
                # Under a name of ours, so that no member can land outside the scratch folder.
                try:
                    with (path := Path(mkdtemp(dir=self.scratch)) / "member").open("wb") as file:
                        shutil.copyfileobj(contents, file)
                except FAULTS:
                    self.report(f"{inner}: it is damaged. Download its archive again.")
                else:
                    yield Found(inner, path)


def _archive_of(name: str) -> str | None:
    match = None if name.startswith(".") or CHECKPOINT.fullmatch(name) else ARCHIVE.fullmatch(name)
    return match[1] if match else None


def _with_parts(file: Path) -> list[Path]:
    whole = _archive_of(file.name)
    return [each for each in sorted(file.parent.glob("*")) if _archive_of(each.name) == whole] if whole else [file]


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    # A tar archive that ends with a checkpoint passes for a zip file too, so it is tried first.
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if member.isfile() and (contents := tarred.extractfile(member)):
                    yield member.name, contents
    else:
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                with zipped.open(name) as contents:
                    yield name.replace("\\", "/"), contents
