"""A result that can be sent to someone. Markdown and HTML show the same parts in the same order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC

from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.curves import Plot
from querybench.benchmark.reports.examples import Example
from querybench.benchmark.reports.markup import HTML, MARKDOWN, Annex, Markup


@dataclass(frozen=True)
class Gate:
    passed: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    result: str  # in one sentence
    gate: Gate | None
    figures: Annex
    facts: dict[str, str]
    plot: Plot
    examples: list[Example] = field(default_factory=list)
    annexes: list[Annex]
    remarks: list[str]
    legend: Sequence[str]

    def html(self) -> bytes:
        return HTML.render("page", page=self, markup=Markup).encode()

    def figure_files(self, mark: str) -> dict[str, bytes]:
        """Those that its Markdown shows, with the plot first."""
        pictures = {f"figures/example-{mark}-{number}.png": each.png for number, each in enumerate(self.examples, 1)}
        return {f"figures/curve-{mark}.svg": self.plot.svg(self.title).encode(), **pictures}

    def markdown(self, figures: Iterable[str]) -> bytes:
        curve, *pictures = figures
        return MARKDOWN.render("page", page=self, curve=curve, pictures=pictures).encode()


def describe_date(records: Iterable[Record]) -> str:
    return f"{max(record.finished_at for record in records).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
