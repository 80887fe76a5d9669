"""All that a table's page shows of one section."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from querybench.benchmark.papers.cell import SIMULATOR_PAPER
from querybench.benchmark.papers.replay import ReplayCell
from querybench.benchmark.reports.audit_tables import checks_of
from querybench.benchmark.reports.cell_tables import intervals, ratios
from querybench.benchmark.reports.contests import contests
from querybench.benchmark.reports.drawing import Drawing
from querybench.benchmark.reports.fragments import Fragment
from querybench.benchmark.reports.layout import STAND_IN_MARK, Block, blocks_of, slips_of, stand_in_mark
from querybench.benchmark.reports.markup import Annex, Markup, escape_markdown
from querybench.benchmark.reports.plots import against_published, curves, panels, sweeps
from querybench.benchmark.reports.provenance import ingredients, notes
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.substitute_plots import substitute_plots
from querybench.benchmark.reports.substitutes import substitute_costs
from querybench.benchmark.reports.wording import applying

T = TypeVar("T")

WIDEST_UNBROKEN = 4  # columns
POOLED_NOTE = "With several seeds it is their mean ± their standard deviation, and a verdict is on the first."
REPLAY_NOTE = (
    "Replay is querybench's own way to steal a substitute with no real image, from scores (P) or labels (L). The "
    "attacks on it are the paper's. It has nothing published, gets no verdict, and is in no count of cells."
)


@dataclass(frozen=True)
class Part:
    section: Section
    number: int

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self.section)

    @property
    def reading(self) -> str:
        section = self.section
        stand_ins = any(map(stand_in_mark, section.records))
        sentences = {
            f"Each entry is {' / '.join(metric.title.lower() for metric in self.blocks[0].metrics)}.": True,
            POOLED_NOTE: len(section.seeds) > 1,
            f"{STAND_IN_MARK} marks a stand-in, whose figures need not match the paper's.": stand_ins,
            REPLAY_NOTE: any(isinstance(cell, ReplayCell) for cell in section.results),
        }
        return " ".join(applying(sentences))

    @property
    def ingredients(self) -> Annex:
        return ingredients(self.section)

    @property
    def notes(self) -> list[str]:
        return notes(self.section)

    @property
    def footnotes(self) -> list[str]:
        return [f"[{number}] {slip}" for number, slip in enumerate(slips_of(self.section), 1)]

    @cached_property
    def contests(self) -> list[Annex]:
        return [annex] if (annex := contests(self.blocks)).rows else []

    @cached_property
    def annexes(self) -> list[Annex]:
        section = self.section
        found = ratios(self.blocks), intervals(self.blocks), *checks_of(section), substitute_costs(section)
        return [annex for annex in found if annex.rows]

    @cached_property
    def main_plots(self) -> dict[str, Drawing]:
        section = self.section
        found = (
            {f"{section.cells[0].table}-published": against_published(section, self.blocks)} if section.judged else {}
        )
        return self._numbered(found | {name: each for block in self.blocks for name, each in sweeps(block).items()})

    @cached_property
    def further_plots(self) -> dict[str, Drawing]:
        return self._numbered(substitute_plots(self.section))

    @cached_property
    def curves(self) -> dict[str, bytes]:
        return self._numbered({name: svg for block in self._blocks_of_queries for name, svg in curves(block).items()})

    @property
    def printed_plots(self) -> dict[str, Drawing]:
        found = {name: each for block in self._blocks_of_queries for name, each in panels(block).items()}
        return self.main_plots | self.further_plots | self._numbered(found)

    @property
    def fragments(self) -> list[Fragment]:
        return [
            Fragment(block, name) for name, block in self._numbered({each.name: each for each in self.blocks}).items()
        ]

    @property
    def _blocks_of_queries(self) -> list[Block]:
        return self.blocks if self.section.cells[0].paper is SIMULATOR_PAPER else []

    def entry(self, block: Block, text: str) -> Markup:
        """A browser would rather break the figures than a long heading. They stay on one line if there is room."""
        has_room = len(block.columns) <= WIDEST_UNBROKEN and len(self.section.seeds) == 1
        return Markup(escape_markdown(text).replace(" / ", "\u00a0/\u00a0" if has_room else " / "))

    def _numbered(self, named: dict[str, T]) -> dict[str, T]:
        return {name + (f"-{self.number}" if self.number > 1 else ""): each for name, each in named.items()}


def parts_from(sections: list[Section]) -> list[Part]:
    return [Part(section, number) for number, section in enumerate(sections, 1)]
