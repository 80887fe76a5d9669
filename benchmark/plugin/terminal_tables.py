"""A run's figures for a terminal of 80 columns."""

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.catalogue import cells_by_name, tables
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.document import Document, Table, subtitle
from querybench.benchmark.reports.formats import as_text
from querybench.benchmark.reports.metrics import CALLS, MAXIMUM, Metric, verdict_text
from querybench.benchmark.reports.tables.results import Subtable, result_sets
from querybench.benchmark.reports.wording import NOTHING


def result_tables(records: list[Record]) -> str:
    """One for each model."""
    names = {record.experiment.cell for record in records}
    run = (cell for name, cell in cells_by_name().items() if cell.is_study and name in names)
    studies = grouped(run, lambda cell: (cell.table, cell.goal))
    sets = [each for table in (*tables().values(), *studies.values()) for each in result_sets(table, records)]
    subtables = [subtable for each in sets for subtable in each.subtables]
    return as_text(*(_table(subtable, column) for subtable in subtables for column in subtable.columns)) + "\n"


def _table(subtable: Subtable, column: str) -> Document:
    runs = subtable.parent.runs
    cells = subtable.columns[column]
    metrics = [metric for metric in (*subtable.metrics, CALLS) if metric is not MAXIMUM]

    def figure(cell: Cell, metric: Metric) -> str:
        ours = metric.pooled([each.figures for each in runs[cell]])
        theirs = metric.published(cell.published)
        return ours if theirs == NOTHING else f"{ours} ({theirs})"

    def name(cell: Cell) -> str:
        study = f", {cell.words[-1]}" if cell.is_study and cell.words[-1] != cell.target else ""
        return subtable.row_title(cell) + study

    images = max(runs[cell][0].figures.images for cell in cells)
    heading = f"{cells[0].table}, {subtable.title}, {images:,} images: {subtable.model(column)}"
    rows = [(name(cell), *(figure(cell, metric) for metric in metrics)) for cell in cells]
    worst = {cell: max(runs[cell], key=lambda each: len(each.rejected)) for cell in cells}
    verdicts = grouped(
        (cell for cell in cells if cell.published or worst[cell].rejected), lambda cell: verdict_text(worst[cell])
    )
    notes = [text if each == cells else f"{'; '.join(map(name, each))}: {text}" for text, each in verdicts.items()]
    document = Document((heading, *map(subtitle, subtable.subtitles(column))))
    document.add(Table(("Attack", *(metric.short for metric in metrics)), rows), *notes)
    return document
