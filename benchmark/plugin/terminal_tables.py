"""A run's figures for a terminal of 80 columns."""

import textwrap
from collections.abc import Iterator

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.catalogue import cells_by_name, tables
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.layout import Block, blocks_of
from querybench.benchmark.reports.markup import TERMINAL_WIDTH, as_text
from querybench.benchmark.reports.metrics import CALLS, MAXIMUM, Metric, verdict_text
from querybench.benchmark.reports.sections import sections_of
from querybench.benchmark.reports.wording import NOTHING


def result_tables(records: list[Record]) -> Iterator[str]:
    """One for each model."""
    names = {record.experiment.cell for record in records}
    run = (cell for name, cell in cells_by_name().items() if cell.is_study and name in names)
    studies = grouped(run, lambda cell: (cell.table, cell.goal))
    for table in (*tables().values(), *studies.values()):
        for block in (block for section in sections_of(table, records) for block in blocks_of(section)):
            yield from (_table(block, column) for column in block.columns)


def _table(block: Block, column: str) -> str:
    runs, cells = block.section.runs, block.columns[column]
    metrics = [metric for metric in (*block.metrics, CALLS) if metric is not MAXIMUM]

    def figure(cell: Cell, metric: Metric) -> str:
        ours, theirs = metric.pooled([each.figures for each in runs[cell]]), metric.published(cell.published)
        return ours if theirs == NOTHING else f"{ours} ({theirs})"

    def name(cell: Cell) -> str:
        study = f", {cell.words[-1]}" if cell.is_study and cell.words[-1] != cell.target else ""
        return block.row_title(cell) + study

    images, role = max(runs[cell][0].figures.images for cell in cells), "; ".join(block.subtitles(column))
    heading = f"{cells[0].table}, {block.title}, {images:,} images: {block.model(column)}" + f" ({role})" * bool(role)
    rows = [(name(cell), *(figure(cell, metric) for metric in metrics)) for cell in cells]
    worst = {cell: max(runs[cell], key=lambda each: len(each.rejected)) for cell in cells}
    verdicts = grouped(
        (cell for cell in cells if cell.published or worst[cell].rejected), lambda cell: verdict_text(worst[cell])
    )
    notes = [text if each == cells else f"{'; '.join(map(name, each))}: {text}" for text, each in verdicts.items()]
    table = as_text(("Attack", *(metric.short for metric in metrics)), rows)
    return "\n".join(
        [textwrap.fill(heading, TERMINAL_WIDTH), table, *(textwrap.fill(note, TERMINAL_WIDTH) for note in notes), ""]
    )
