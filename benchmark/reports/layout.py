"""A section in the paper's own layout: a row for each attack, and a column for each metric and target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Grade, Record
from querybench.benchmark.reports.figures import MAXIMUM, Metric, metrics_of, with_interval
from querybench.benchmark.reports.sections import Section

STAND_IN_MARK = "†"


@dataclass(frozen=True)
class Line:
    kind: str  # ours, 95 %, paper, their ratio or verdict
    values: list[str]


@dataclass(frozen=True)
class Row:
    attack: str
    lines: list[Line]


@dataclass(frozen=True)
class Block:
    dataset: str
    part: str  # a norm or a goal
    rows: list[Row]


@dataclass(frozen=True)
class Grid:
    metrics: list[str]
    targets: list[str]
    block_kind: str
    blocks: list[Block]
    footnotes: list[str]


def lay_out(section: Section) -> Grid:
    """A block of which no cell was run is left out."""
    first = section.cells[0]
    blocks, metrics = [], metrics_of(first)
    slips = list(dict.fromkeys(slip for cell in section.cells for slip in cell.slips))
    for (dataset, part), group in groupby(section.cells, lambda cell: cell.block):
        cells = list(group)
        if any(reading in section.results for cell in cells for reading in cell.readings):
            rows = [
                Row(row[0].attack_title, _lines(row, metrics, section.results, slips)) for row in _rows(cells, section)
            ]
            blocks.append(Block(dataset, part, rows))
    targets = list(dict.fromkeys(cell.column for cell in section.cells))
    footnotes = [f"[{number}] {slip}" for number, slip in enumerate(slips, 1)]
    return Grid([metric.title for metric in metrics], targets, first.block_kind, blocks, footnotes)


def _rows(cells: list[Cell], section: Section) -> Iterator[Sequence[Cell]]:
    for _, row in groupby(cells, lambda cell: cell.attack_title):
        as_written, *as_released = zip(*(cell.readings for cell in row), strict=True)
        yield as_written
        yield from (row for row in as_released if any(cell in section.results for cell in row))


def _lines(
    cells: Sequence[Cell], metrics: Sequence[Metric], results: dict[Cell, Result], slips: list[str]
) -> list[Line]:
    published = [metric.published(cell.published) for metric in metrics for cell in cells]
    for position, cell in enumerate(cells):
        published[position] += "".join(f" [{slips.index(slip) + 1}]" for slip in cell.slips)
    if not any(cell in results for cell in cells):
        return [Line("paper only", published)]
    columns = [(metric, results.get(cell)) for metric in metrics for cell in cells]
    lines = [
        Line("ours", [_marked(metric, result) if result else "not run" for metric, result in columns]),
        Line("95 %", [metric.interval(result.figures) if result else "" for metric, result in columns]),
        Line("paper", published),
    ]
    for kind, write in (("ours ÷ paper", _ratio), ("verdict", _verdict)):
        values = [write(metric, result) if result and metric is not MAXIMUM else "" for metric, result in columns]
        lines += [Line(kind, values)] if any(values) else []
    return lines


def stand_in_mark(record: Record) -> str:
    return STAND_IN_MARK if record.experiment.grade is Grade.STAND_IN else ""


def _marked(metric: Metric, result: Result) -> str:
    return metric.ours(result.figures) + (stand_in_mark(result.record) if metric.estimate(result.figures) else "")


def _ratio(metric: Metric, result: Result) -> str:
    comparison = result.verdict.comparisons.get(metric.name)
    if not comparison or not comparison.ratio:
        return ""
    return with_interval(comparison.ratio, "{:.2f}".format, stand_in_mark(result.record))


def _verdict(metric: Metric, result: Result) -> str:
    verdict = result.verdict
    if result.rejected:
        return "INVALID"
    if verdict.word == "no verdict" or (verdict.comparisons and metric.name not in verdict.comparisons):
        return ""
    word = verdict.comparisons[metric.name].word if verdict.comparisons else verdict.word
    return f"({word})" if verdict.indicative else word
