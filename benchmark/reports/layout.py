"""A section's blocks, each of one dataset and one norm or goal: a row for each attack, and a column for each model."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.dast import DAST
from querybench.benchmark.papers.replay import ReplayCell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Grade, Ingredient, Record
from querybench.benchmark.reports.metrics import Metric, metrics_of
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.wording import applying

STAND_IN_MARK = "†"
PLACE = ("Setting", "Attack", "Model")
WHOSE_TARGET = {
    Grade.ORIGINAL: "the authors' own {}",
    Grade.SAME_ARCHITECTURE: "the {} with other weights than the authors'",
    Grade.STAND_IN: "a stand-in for the authors' target ({})",
}


def stand_in_mark(record: Record) -> str:
    return STAND_IN_MARK if record.experiment.grade is Grade.STAND_IN else ""


def _marked(model: Ingredient) -> str:
    return model.title + STAND_IN_MARK * (model.grade is Grade.STAND_IN)


def whose_target(results: Iterable[Result]) -> str:
    targets = (result.record.experiment.ingredients["target"] for result in results)
    return " or ".join(dict.fromkeys(WHOSE_TARGET[target.grade].format(_marked(target)) for target in targets))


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
        return "-".join([self.cells[0].table, *self.cells[0].block])

    @property
    def title(self) -> str:
        title = self.cells[0].block_title
        return f"{title}, against {whose_target(self.results)}" if self.cells[0].paper is DAST else title

    @property
    def results(self) -> list[Result]:
        return [self.section.results[cell] for cell in self.cells]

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
        rows = grouped(self.cells, self.row_title)
        return {
            title: [{cell.column: cell for cell in row}.get(column) for column in self.columns]
            for title, row in rows.items()
        }

    def row_title(self, cell: Cell) -> str:
        remarks = "; ".join(self._remarks([cell])) if cell.column_role == "target" else ""
        return f"{cell.attack_title} ({remarks})" if remarks else cell.attack_title

    def model(self, column: str) -> str:
        return " or ".join(dict.fromkeys(model_title(self.section.results[cell]) for cell in self.columns[column]))

    def subtitles(self, column: str) -> list[str]:
        """The paper's name for a column, unless the model's title says it, and then its remarks."""
        if column in (cell.column for cell in self.section.cells):
            return [f"paper: {column}"] * (column != self.model(column)) + self.column_remarks(column)
        return self.column_remarks(column) or ["added"]

    def column_remarks(self, column: str) -> list[str]:
        return self._remarks(self.columns[column]) if self.cells[0].column_role == "substitute" else []

    def _remarks(self, cells: list[Cell]) -> list[str]:
        """On the method of a row or a column: whose it is, what its substitute cost, and on how many images it ran."""
        results = [self.section.results[cell] for cell in cells]
        calls = " or ".join(dict.fromkeys(f"{each.history.calls:,}" for each in results if each.history))
        images = " or ".join(dict.fromkeys(f"{each.figures.images:,}" for each in results))
        remarks = {
            "querybench's own method, not the paper's": isinstance(cells[0], ReplayCell),
            f"stolen with {calls} calls": calls,
            f"{images} images": len(self.section.sizes) > 1,
        }
        return applying(remarks)

    def mark(self, cell: Cell) -> str:
        """For a figure with a stand-in that its column's heading does not show."""
        results = self.section.results
        shown = all(model_title(results[each]).endswith(STAND_IN_MARK) for each in self.columns[cell.column])
        return "" if shown else stand_in_mark(results[cell].record)

    def place(self, result: Result) -> tuple[str, str, str]:
        """Says in a list of cells which one it is. `PLACE` heads these."""
        return result.cell.block_title, result.cell.attack_title, model_title(result) + self.mark(result.cell)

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
