"""A section's blocks, each of one dataset and one norm or goal: a row for each attack, and a column for each model."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Grade, Ingredient, Record
from querybench.benchmark.reports.figures import Metric, metrics_of
from querybench.benchmark.reports.sections import Section

STAND_IN_MARK = "†"

T = TypeVar("T")
KeyT = TypeVar("KeyT", bound=Hashable)


def stand_in_mark(record: Record) -> str:
    return STAND_IN_MARK if record.experiment.grade is Grade.STAND_IN else ""


def grouped(items: Iterable[T], key: Callable[[T], KeyT]) -> dict[KeyT, list[T]]:
    groups: dict[KeyT, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _marked(model: Ingredient) -> str:
    return model.title + STAND_IN_MARK * (model.grade is Grade.STAND_IN)


def model_title(result: Result) -> str:
    """Of the model that really ran in the cell's column."""
    used = result.record.experiment.ingredients
    return _marked(used.get(result.cell.column_role, used["target"]))


@dataclass(frozen=True)
class Block:
    section: Section
    cells: list[Cell]  # that were run

    @property
    def name(self) -> str:
        cell = self.cells[0]
        return f"{cell.table}-{cell.dataset}-{cell.norm if cell.block_kind == 'Norm' else cell.goal}"

    @property
    def title(self) -> str:
        title, results = ", ".join(self.cells[0].block), [self.section.results[cell] for cell in self.cells]
        if self.cells[0].column_role == "target":
            return title
        targets = dict.fromkeys(_marked(result.record.experiment.ingredients["target"]) for result in results)
        return f"{title}, against the {' or '.join(targets)}"

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return metrics_of(self.cells[0])

    @cached_property
    def columns(self) -> dict[str, list[Cell]]:
        found = grouped(self.cells, lambda cell: cell.column)
        return {
            column: found[column]
            for column in (*(cell.column for cell in self.section.cells), *found)
            if column in found
        }

    @cached_property
    def rows(self) -> dict[str, list[Cell | None]]:
        """With a place for each column."""
        rows = grouped(self.cells, lambda cell: cell.attack_title)
        return {
            title: [{cell.column: cell for cell in row}.get(column) for column in self.columns]
            for title, row in rows.items()
        }

    def model(self, column: str) -> str:
        return " or ".join(dict.fromkeys(model_title(self.section.results[cell]) for cell in self.columns[column]))

    def in_place_of(self, column: str) -> str:
        """The paper's name for a column, unless the model's title says it."""
        if column not in (cell.column for cell in self.section.cells):
            return "added"
        return "" if column == self.model(column) else f"paper: {column}"

    def mark(self, cell: Cell) -> str:
        """For a figure with a stand-in that its column's heading does not show."""
        results = self.section.results
        shown = all(model_title(results[each]).endswith(STAND_IN_MARK) for each in self.columns[cell.column])
        return "" if shown else stand_in_mark(results[cell].record)

    def lines(self, row: list[Cell | None]) -> dict[str, list[str]]:
        """Ours, the paper's if it has any, and the verdicts if there are any."""
        lines = {
            "ours": [self._ours(cell) if cell else "not run" for cell in row],
            "paper": [self._published(cell) if cell and cell.published else "" for cell in row],
            "verdict": [self._verdict(cell) if cell else "" for cell in row],
        }
        return {kind: values for kind, values in lines.items() if any(values)}

    def _ours(self, cell: Cell) -> str:
        figures = [result.figures for result in self.section.runs[cell]]
        return " / ".join(metric.pooled(figures) for metric in self.metrics) + self.mark(cell)

    def _published(self, cell: Cell) -> str:
        notes = "".join(f" [{slips_of(self.section).index(slip) + 1}]" for slip in cell.slips)
        return " / ".join(metric.published(cell.published) for metric in self.metrics) + notes

    def _verdict(self, cell: Cell) -> str:
        if any(result.rejected for result in self.section.runs[cell]):
            return "INVALID"
        return str(result.verdict) if (result := self.section.results[cell]).is_judged else ""


def blocks_of(section: Section) -> list[Block]:
    found = grouped(section.results, lambda cell: cell.block)
    return [Block(section, found[key]) for key in grouped(section.cells, lambda cell: cell.block) if key in found]


def slips_of(section: Section) -> list[str]:
    return list(dict.fromkeys(slip for cell in section.results for slip in cell.slips))
