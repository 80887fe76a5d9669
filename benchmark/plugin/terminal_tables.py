"""A run's figures for a terminal of 80 columns."""

from collections.abc import Iterator

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.catalogue import cells_by_name, recorded_cell, tables
from querybench.benchmark.papers.cell import PAPERS_BACKBONE, Cell
from querybench.benchmark.papers.findings import stopped_at_median
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.verdicts import verdict_at_median
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.document import Document, Table, subtitle
from querybench.benchmark.reports.formats import as_text
from querybench.benchmark.reports.metrics import CALLS, MAXIMUM, Metric, verdict_text
from querybench.benchmark.reports.tables.at_median import shares
from querybench.benchmark.reports.tables.result_sets import Subtable, model_title, result_sets
from querybench.benchmark.reports.wording import NOTHING


def result_tables(records: list[Record]) -> str:
    """One for each model."""
    names = {record.experiment.cell for record in records}
    run = (cell for name, cell in cells_by_name().items() if cell.is_study and name in names)
    studies = grouped(run, lambda cell: (cell.table, cell.goal))
    sets = [each for table in (*tables().values(), *studies.values()) for each in result_sets(table, records)]
    subtables = [subtable for each in sets for subtable in each.subtables]
    in_full = [_table(subtable, column) for subtable in subtables for column in subtable.columns]
    return as_text(*in_full, *_to_median(records)) + "\n"


def _to_median(records: list[Record]) -> Iterator[Document]:
    stopped = [(cell, record) for record in records if stopped_at_median(record) and (cell := recorded_cell(record))]
    compared = len({cell.behind(PAPERS_BACKBONE) for cell, _ in stopped})
    results = [Result.of(cell, record, compared, verdict_at_median) for cell, record in stopped]
    for (table, block, model), alike in grouped(results, _place).items():
        rows = [{"Attack": each.cell.attack_title, **shares(each)} for each in alike]
        document = Document(f"{table}, {block}, within the published median: {model}")
        document.add(Table.of(rows), *(f"{each.cell.attack_title}: {verdict_text(each)}" for each in alike))
        yield document


def _place(result: Result) -> tuple[str, str, str]:
    return result.cell.table, result.cell.block_title, model_title(result)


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
