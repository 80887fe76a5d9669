"""Files that are slow or large, and so are written only on request."""

import json
from pathlib import Path

from querybench.benchmark.papers.catalogue import recorded_cell
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Latest
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.records.written import Costly, writing
from querybench.benchmark.reports.formats import as_csv
from querybench.benchmark.reports.render import pdf_files

OF_AN_IMAGE = (
    "image",
    "file",
    "label",
    "wanted",
    "success",
    "queries",
    "calls",
    "distance",
    "l2_change",
    "stop",
    "rejection",
)


def write_exports(store: RecordStore, records: list[Record], *, pdf: bool, outcomes: bool) -> list[Path]:
    files: dict[str, bytes | Costly] = {"outcomes.csv": outcomes_csv(records)} if outcomes else {}
    files |= pdf_files(records, Latest.read(store)) if pdf else {}
    with writing(store, "exports") as written:
        return [written.write(name, contents, lambda *_: False) for name, contents in files.items()]


def outcomes_csv(records: list[Record]) -> bytes:
    """A line for each image of each record. One that has grown is left out, as the larger has its images."""
    grown = {record.grown_from for record in records}
    runs = [(_describe(record), record) for record in records if record.experiment.key not in grown]
    return as_csv(
        (*runs[0][0], *OF_AN_IMAGE),
        (
            (*run.values(), *(getattr(each, name) for name in OF_AN_IMAGE))
            for run, record in runs
            for each in record.outcomes
        ),
    )


def _describe(record: Record) -> dict[str, object]:
    experiment = record.experiment
    protocol = record.experiment.protocol
    cell = recorded_cell(record)
    return {
        "record": experiment.key,
        "table": cell and cell.table,
        "data": cell.dataset if cell else protocol.image_source,
        "row": cell and cell.attack_title,
        "column": cell and cell.column,
        "attack": experiment.attack,
        "settings": json.dumps(experiment.settings, sort_keys=True),
        "model": experiment.ingredients["target"].title,
        "grade": cell and experiment.grade.value,
        **experiment.model_dump(include={"norm", "goal", "epsilon"}),
        **protocol.model_dump(include={"images", "budget", "counting", "seed"}),
    }
