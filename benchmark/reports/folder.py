"""Writes the pages into a reports folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from querybench.benchmark.records.format import CUSTOM, Record
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.attack_pages import LEADERBOARD, REPORT, attack_files
from querybench.benchmark.reports.render import render_files
from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged


@dataclass(frozen=True)
class Written:
    paths: list[Path]
    records: list[Record]  # that they were rendered from


def render_reports(folder: Path) -> Written:
    store = RecordStore(folder)
    if not store.paths():
        raise QuerybenchError(
            f"There are no records in {store.folder}. Run some cells with `pytest benchmark -k …`, "
            "or name the folder that holds `records` with --reports."
        )
    return _write(store, render_files)


def render_attack_reports(store: RecordStore) -> Path:
    _write(store, attack_files)
    return store.reports / REPORT


def check_replaceable(folder: Path) -> None:
    """Refuse, before any query is spent, a folder that cannot take the results without losing a user's file."""
    store = RecordStore(folder)
    presets = {record.experiment.protocol.preset for record in store.records()}
    ours = {REPORT: CUSTOM in presets, LEADERBOARD: bool(presets)}
    if own := [name for name, written in ours.items() if (folder / name).exists() and not written]:
        raise QuerybenchError(f"{folder / own[0]} was not written by querybench. Move it away, or use another --out.")
    (store.folder / "locks").mkdir(parents=True, exist_ok=True)


def _write(store: RecordStore, render: Callable[[list[Record]], dict[str, bytes]]) -> Written:
    # Under the lock, the run that renders last has seen the records of all the others.
    with store.lock("reports"):
        rendered = render(records := store.records())
        for name, contents in rendered.items():
            with staged(store.reports / name) as draft:
                draft.write_bytes(contents)
    return Written([store.reports / name for name in sorted(rendered)], records)
