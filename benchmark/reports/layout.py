"""A section in the paper's own layout: a row for each attack, and a column for each metric and target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from querybench.benchmark.cells import TITLES, Cell
from querybench.benchmark.records import Grade
from querybench.benchmark.reports.figures import MAXIMUM, METRICS, NOTHING, Metric
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.results import Result

STAND_IN_MARK = "†"


@dataclass(frozen=True)
class Line:
    kind: str  # ours, 95 %, paper or verdict
    values: list[str]


@dataclass(frozen=True)
class Row:
    attack: str
    lines: list[Line]


@dataclass(frozen=True)
class Block:
    dataset: str
    norm: str
    rows: list[Row]


@dataclass(frozen=True)
class Grid:
    metrics: list[str]
    targets: list[str]
    blocks: list[Block]


def lay_out(section: Section) -> Grid:
    """A dataset and norm of which no cell was run is left out."""
    success, mean, median = METRICS
    metrics = (mean, median, MAXIMUM, success) if MAXIMUM.published(section.cells[0].published) != NOTHING else METRICS
    blocks = []
    for (dataset, norm), group in groupby(section.cells, lambda cell: (cell.dataset, cell.norm)):
        cells = list(group)
        if any(reading in section.results for cell in cells for reading in cell.readings):
            rows = [Row(row[0].attack_title, _lines(row, metrics, section.results)) for row in _rows(cells, section)]
            blocks.append(Block(TITLES[dataset], TITLES[norm], rows))
    targets = dict.fromkeys(TITLES[cell.target] for cell in section.cells)
    return Grid([metric.title for metric in metrics], list(targets), blocks)


def _rows(cells: list[Cell], section: Section) -> Iterator[Sequence[Cell]]:
    for _, row in groupby(cells, lambda cell: cell.attack):
        as_written, *as_released = zip(*(cell.readings for cell in row), strict=True)
        yield as_written
        yield from (row for row in as_released if any(cell in section.results for cell in row))


def _lines(cells: Sequence[Cell], metrics: Sequence[Metric], results: dict[Cell, Result]) -> list[Line]:
    published = [metric.published(cell.published) for metric in metrics for cell in cells]
    if not any(cell in results for cell in cells):
        return [Line("paper only", published)]
    columns = [(metric, results.get(cell)) for metric in metrics for cell in cells]
    lines = [
        Line("ours", [_marked(metric, result) if result else "not run" for metric, result in columns]),
        Line("95 %", [metric.interval(result.figures) if result else "" for metric, result in columns]),
        Line("paper", published),
    ]
    verdicts = [_verdict(metric, result) if result and metric in METRICS else "" for metric, result in columns]
    return [*lines, Line("verdict", verdicts)] if any(verdicts) else lines


def stand_in_mark(result: Result) -> str:
    return STAND_IN_MARK if result.record.experiment.grade is Grade.STAND_IN else ""


def _marked(metric: Metric, result: Result) -> str:
    return metric.ours(result.figures) + stand_in_mark(result)


def _verdict(metric: Metric, result: Result) -> str:
    verdict = result.verdict
    if result.rejected:
        return "INVALID"
    match verdict.word:
        case "no verdict":
            return ""
        case "too few images":
            return "too few"
        case "differs" if metric.name not in verdict.reasons:
            return ""
    return f"({verdict.word})" if verdict.indicative else verdict.word
