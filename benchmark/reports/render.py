"""Writes the pages."""

from pathlib import Path

from querybench.benchmark.cells import TITLES, tables
from querybench.benchmark.records import Record
from querybench.benchmark.reports.figures import COMPARISON_HEADERS, comparison_row
from querybench.benchmark.reports.layout import STAND_IN_MARK, lay_out
from querybench.benchmark.reports.markup import FORMATS
from querybench.benchmark.reports.provenance import INGREDIENT_HEADERS, ingredient_rows, notes
from querybench.benchmark.reports.sections import sections_of
from querybench.benchmark.store import RecordStore
from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged

PAPER = "Simulating Unknown Target Models for Query-Efficient Black-box Attacks (CVPR 2021)"
LEGEND = (
    "Averages and medians are over the successes. Queries follow the paper's rule, under which some success checks "
    "are free. Calls count every image that the target saw.",
    f"{STAND_IN_MARK} marks a figure from stand-in models or images. It says nothing about the published one.",
    "A cell gets a verdict only at the paper's budget, with at least 100 images and no stand-in. A verdict is "
    "indicative, and in brackets in the tables, unless the weights and images are the authors' own.",
)


def pages(records: list[Record]) -> dict[str, str]:
    """The text of every page, by file name."""
    sections = {name: sections_of(cells, records) for name, cells in tables().items()}
    shared = {"titles": TITLES, "paper": PAPER, "legend": LEGEND}
    rendered = {}
    for output in FORMATS:
        for name in sections:
            rendered[f"{name}.{output.suffix}"] = output.render(
                "table",
                name=name,
                sections=sections[name],
                lay_out=lay_out,
                ingredient_headers=INGREDIENT_HEADERS,
                ingredient_rows=ingredient_rows,
                notes=notes,
                **shared,
            )
        rendered[f"summary.{output.suffix}"] = output.render(
            "summary",
            tables=sections,
            comparison_headers=COMPARISON_HEADERS,
            comparison_rows=lambda section: [comparison_row(result) for result in section.results.values()],
            **shared,
        )
    return rendered


def render_reports(folder: Path) -> list[Path]:
    store = RecordStore(folder)
    if not store.paths():
        raise QuerybenchError(
            f"There are no records in {store.folder}. Run some cells with `pytest benchmark -k …`, "
            "or name the folder that holds `records` with --reports."
        )
    # Under the lock, the run that renders last has seen the records of all the others.
    with store.lock("reports"):
        rendered = pages(store.records())
        for name, text in rendered.items():
            with staged(folder / name) as draft:
                draft.write_text(text, encoding="utf-8", newline="\n")
    return [folder / name for name in sorted(rendered)]
