"""Composes the pages and plots from records."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from querybench.benchmark.analysis.arenas import arenas_of
from querybench.benchmark.papers.ablations import ablation_cells
from querybench.benchmark.papers.catalogue import is_ranked, tables
from querybench.benchmark.papers.cell import SIMULATOR_PAPER
from querybench.benchmark.papers.claims import DAST_CLAIMS, PUBLISHED_CLAIMS, SOURCES_OF_THE_SAVING
from querybench.benchmark.papers.dast import DAST
from querybench.benchmark.papers.replay import ReplayCell
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Latest
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.ablation_plots import draw_ablations
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.attack_pages import attack_files
from querybench.benchmark.reports.audit_tables import checks_of
from querybench.benchmark.reports.cell_tables import contests, intervals, ratios
from querybench.benchmark.reports.claim_tables import describe_claims, overview, tabulate_claim, tabulate_dast_claim
from querybench.benchmark.reports.drawing import Drawing
from querybench.benchmark.reports.fragments import Fragment
from querybench.benchmark.reports.layout import STAND_IN_MARK, Block, blocks_of, slips_of, stand_in_mark
from querybench.benchmark.reports.markup import FORMATS, LATEX, MARKDOWN, Markup, escape_markdown
from querybench.benchmark.reports.plots import against_published, curves, panels, sweeps
from querybench.benchmark.reports.provenance import ingredients, missing_datasets, notes
from querybench.benchmark.reports.sections import Section, sections_of
from querybench.benchmark.reports.substitute_plots import substitute_plots
from querybench.benchmark.reports.substitutes import substitute_annexes
from querybench.benchmark.reports.sweeps import Sweep
from querybench.benchmark.reports.tally import account, answer, tally

T = TypeVar("T")

WIDEST_UNBROKEN = 4  # columns
REPLAY_NOTE = (
    " Replay is querybench's own way to steal a substitute with no real image, from scores (P) or labels (L). The "
    "attacks on it are the paper's. It has nothing published, gets no verdict, and is in no count of cells."
)
LEGEND = (
    "Averages and medians of queries are over the successes. Queries follow the paper's rule, under which some success "
    "checks are free. Calls count every image that the target saw. Distances are mean ℓ₂ norms over all attempts.",
    f"{STAND_IN_MARK} marks stand-in models or images. Their figures say nothing about the published ones.",
    "A cell gets a verdict only at the paper's budget, with at least 100 images and no stand-in. A verdict is "
    "indicative unless the weights and images are the authors' own, as other weights can rightly give other figures.",
)


@dataclass(frozen=True)
class Part:
    """A section as its page shows it."""

    section: Section
    number: int

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self.section)

    @property
    def reading(self) -> str:
        section = self.section
        pooled = " With several seeds it is their mean ± their standard deviation, and a verdict is on the first."
        marked = any(stand_in_mark(record) for record in section.records)
        return (
            f"Each entry is {' / '.join(metric.title.lower() for metric in self.blocks[0].metrics)}."
            + pooled * (len(section.seeds) > 1)
            + f" {STAND_IN_MARK} marks a stand-in, whose figures need not match the paper's." * marked
            + REPLAY_NOTE * any(isinstance(cell, ReplayCell) for cell in section.results)
        )

    @property
    def footnotes(self) -> list[str]:
        return [f"[{number}] {slip}" for number, slip in enumerate(slips_of(self.section), 1)]

    @cached_property
    def contests(self) -> list[Annex]:
        return [annex] if (annex := contests(self.blocks)).rows else []

    @cached_property
    def annexes(self) -> list[Annex]:
        section = self.section
        found = ratios(self.blocks), intervals(self.blocks), *checks_of(section), *substitute_annexes(section)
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

    def _numbered(self, named: dict[str, T]) -> dict[str, T]:
        return {name + (f"-{self.number}" if self.number > 1 else ""): each for name, each in named.items()}


def _entry(block: Block, text: str) -> Markup:
    """A browser would rather break the figures than a long heading. They stay on one line if the page has room."""
    has_room = len(block.columns) <= WIDEST_UNBROKEN and len(block.section.seeds) == 1
    return Markup(escape_markdown(text).replace(" / ", "\u00a0/\u00a0" if has_room else " / "))


def _parts(sections: list[Section]) -> list[Part]:
    return [Part(section, number) for number, section in enumerate(sections, 1)]


def render_files(records: list[Record], latest: Latest | None = None) -> dict[str, bytes | Costly]:
    """Every file of the reports folder, by its path there."""
    sections = {name: sections_of(cells, records) for name, cells in tables().items()}
    answers = {name: answer(name, found) for name, found in sections.items()}
    shared = {"titles": TITLES, "legend": LEGEND, "answers": answers}
    drawings = _ablation_plots(records)
    pages, files = {"claims.md": _claims_page(records, sections, list(drawings))}, dict[str, bytes | Costly]()
    for name, found in sections.items():
        parts, missing = _parts(found), found and missing_datasets(found)
        for output in FORMATS:
            pages[f"{name}.{output.suffix}"] = output.render(
                "table",
                name=name,
                paper=tables()[name][0].paper.title,
                parts=parts,
                ingredients=ingredients,
                notes=notes,
                entry=_entry,
                missing=missing,
                **shared,
            )
        if parts:
            pages[f"fragments/{name}.tex"] = LATEX.render("fragment", parts=parts)
        for part in parts:
            drawings |= part.main_plots | part.further_plots
            files |= {f"figures/{each}.svg": svg for each, svg in part.curves.items()}
    accounts = {name: account(name, found) for name, found in sections.items()}
    for output in FORMATS:
        pages[f"summary.{output.suffix}"] = output.render("summary", tally=tally(sections), accounts=accounts, **shared)
    files |= {f"figures/{name}.png": drawing.file() for name, drawing in drawings.items()}
    return {name: text.encode() for name, text in pages.items()} | files | attack_files(records, latest or Latest())


def pdf_files(records: list[Record], latest: Latest | None = None) -> dict[str, Costly]:
    """The plots of the tables, of Figure 3 and of the last sweep, to print."""
    drawings = _ablation_plots(records) | Sweep.of(records, latest.sweep if latest else ()).plots
    for cells in tables().values():
        for part in _parts(sections_of(cells, records)):
            drawings |= part.printed_plots
    return {f"figures/{name}.pdf": drawing.file("pdf") for name, drawing in drawings.items()}


def _ablation_plots(records: list[Record]) -> dict[str, Drawing]:
    # The two goals have different budgets under quick, so each protocol gets a figure of its own.
    drawings = {}
    for number, section in enumerate(sections_of(list(ablation_cells()), records), 1):
        target = section.records[0].experiment.ingredients["target"].title
        title = f"{target}, CIFAR-10, ℓ₂, up to {section.protocol.images:,} images\n{section.heading}"
        drawings[f"figure3-{number}"] = Drawing(title, section.records, partial(draw_ablations, section))
    return drawings


def _claims_page(records: list[Record], sections: dict[str, list[Section]], ablation_plots: list[str]) -> str:
    arenas = arenas_of(filter(is_ranked, records))
    groups = {
        "What the paper says of the Simulator Attack": [tabulate_claim(claim, arenas) for claim in PUBLISHED_CLAIMS],
        "Where its saving comes from": [tabulate_claim(claim, arenas) for claim in SOURCES_OF_THE_SAVING],
        "What the paper says of DaST": [tabulate_dast_claim(claim, sections[claim.table]) for claim in DAST_CLAIMS],
    }
    return MARKDOWN.render(
        "claims",
        papers=(SIMULATOR_PAPER.title, DAST.title),
        opening=describe_claims([claim for claims in groups.values() for claim in claims]),
        groups=groups,
        overview=overview,
        ablation_plots=ablation_plots,
    )
