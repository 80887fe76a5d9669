"""A block as a float for someone's own paper."""

import textwrap
from dataclasses import dataclass

from querybench.benchmark.papers.added import RADIUS
from querybench.benchmark.papers.cell import SIMULATOR_PAPER, Cell
from querybench.benchmark.papers.titles import describe_radius
from querybench.benchmark.reports.layout import Block, stand_in_mark
from querybench.benchmark.reports.metrics import CALLS, SUCCESS, Metric
from querybench.benchmark.reports.wording import NOTHING, applying
from querybench.methods.vocabulary import PUBLISHED_EPSILON

LETTERS_PER_FIGURE = 7  # of a line of a column's heading
NARROW = 6  # So many columns of figures fit into one column of a page.


@dataclass(frozen=True)
class Entry:
    value: str = NOTHING
    spread: str = ""
    mark: str = ""
    is_best: bool = False


@dataclass(frozen=True)
class Fragment:
    block: Block
    label: str

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return *self.block.metrics, *[CALLS] * any(cell.addition for cell in self.block.cells)

    @property
    def is_wide(self) -> bool:
        return len(self.metrics) * len(self.block.columns) > NARROW

    @property
    def headings(self) -> list[list[str]]:
        block, width = self.block, LETTERS_PER_FIGURE * max(3, len(self.metrics))
        headings = ("; ".join([block.model(column), *block.column_remarks(column)]) for column in block.columns)
        return [textwrap.wrap(each, width, break_long_words=False, break_on_hyphens=False) for each in headings]

    @property
    def caption(self) -> str:
        block, section, cell = self.block, self.block.section, self.block.cells[0]
        results = [result for each in block.cells for result in section.runs[each]]
        fewest, most = (extreme(result.figures.images for result in results) for extreme in (min, max))
        seeds = max(len(section.runs[each]) for each in block.cells)
        radius, budget = describe_radius(cell.norm, PUBLISHED_EPSILON[cell.norm]), section.protocol.budget
        threat = f" ({cell.goal}, ε = {radius})" if cell.paper is SIMULATOR_PAPER else ""
        has_stand_ins = any(stand_in_mark(each.record) for each in results)
        sentences = {
            f"{block.title}{threat}: {'up to ' * (fewest < most)}{most:,} images for each model.": True,
            f"The budget is {budget:,} queries, and counts are over the successes.": cell.full_budget > 1,
            "Calls also count the free success checks.": CALLS in self.metrics,
            f"Mean ± standard deviation over up to {seeds} seeds.": seeds > 1,
            "The best figure is in bold.": len(block.rows) > 1,
            "A dagger marks stand-ins for the original models or images.": has_stand_ins,
            "INVALID marks a run with a success that failed verification.": any(each.rejected for each in results),
        }
        return " ".join(applying(sentences))

    @property
    def rows(self) -> dict[str, list[Entry]]:
        return {
            title: [self._entry(cell, metric) if cell else Entry() for cell in row for metric in self.metrics]
            for title, row in self.block.rows.items()
        }

    def _value(self, cell: Cell, metric: Metric) -> tuple[str, str]:
        if any(result.rejected for result in self.block.section.runs[cell]):
            return "INVALID", ""
        value, _, spread = metric.pooled([result.figures for result in self.block.section.runs[cell]]).partition("±")
        return value, spread

    def _entry(self, cell: Cell, metric: Metric) -> Entry:
        """The best is among the figures as they are written, at the same radius."""
        value, spread = self._value(cell, metric)
        rivals = [
            self._value(each, metric)[0]
            for each in self.block.columns[cell.column]
            if each.swept.get(RADIUS) == cell.swept.get(RADIUS)
        ]
        numbers = [each for each in rivals if each[0].isdigit()]
        best = (max if metric.name == SUCCESS.name else min)(numbers, key=float, default=None)
        mark = self.block.mark(cell) if metric is self.metrics[0] else ""
        return Entry(value, spread, mark, is_best=len(rivals) > 1 and value == best and float(value) > 0)
