"""Writes the pages into a reports folder."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from querybench.benchmark.papers.catalogue import is_known
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.records.written import Costly, writing
from querybench.benchmark.reports.attack_pages import REPORT, attack_files
from querybench.benchmark.reports.render import render_files
from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged

OWN_SENTENCE = 90  # letters; a line so long is no common boilerplate


@dataclass(frozen=True)
class Rendered:
    paths: dict[str, Path]  # by their usual names
    records: list[Record]  # that they were rendered from


def render_reports(store: RecordStore) -> Rendered:
    return _write(store, render_files)


def render_run(store: RecordStore, records: list[Record]) -> Path:
    """The pages of `querybench attack`. The report, whose path is returned, is on these records."""
    return _write(store, attack_files, [record.experiment.key for record in records]).paths[REPORT]


def _write(
    store: RecordStore,
    render: Callable[[list[Record], Collection[str]], dict[str, bytes | Costly]],
    latest: Collection[str] = (),
) -> Rendered:
    nothing = QuerybenchError(
        f"There are no records in {store.folder}. Run some cells with `pytest benchmark -k …`, "
        "or name the folder that holds `records` with --reports."
    )
    if not store.folder.is_dir():
        raise nothing
    # Under its lock, the run that renders last has seen the records of all the others.
    with writing(store, "pages") as written:
        if not (records := _known_records(store)):
            raise nothing
        note = written.list.with_name("latest")
        if latest:
            with staged(note) as draft:
                draft.write_text("\n".join(latest), encoding="utf-8")
        files = render(records, note.read_text(encoding="utf-8", errors="replace").split() if note.exists() else ())
        return Rendered({name: written.write(name, files[name], _looks_ours) for name in sorted(files)}, records)


def _known_records(store: RecordStore) -> list[Record]:
    records = store.read(store.folder)
    for path, record in records.items():
        if not is_known(record):
            store.notify(f"{path} is of a cell that this querybench does not have. It is passed over.")
    return list(filter(is_known, records.values()))


def _looks_ours(old: bytes, new: bytes) -> bool:
    """A plot that names our libraries, or a page that has one of our sentences and begins and ends as ours do."""
    if new.startswith(b"\x89PNG"):
        return b"Software\0Matplotlib " in old[:200] and b", Pillow " in old[:200]
    theirs, ours = old.splitlines() or [b""], set(new.splitlines())
    ends_alike = theirs[-1] in ours or theirs[-1].startswith((b"|", b"- This page shows", b"`tox -e", b"Not run"))
    return (
        theirs[0][:2] == new[:2] and ends_alike and any(len(line) >= OWN_SENTENCE and line in ours for line in theirs)
    )
