"""Composes the pages and plots from records."""

from querybench.benchmark.papers.catalogue import tables
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Latest
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.ablation_plots import ablation_plots
from querybench.benchmark.reports.attack_pages import attack_files
from querybench.benchmark.reports.claims_page import claims_page
from querybench.benchmark.reports.layout import STAND_IN_MARK
from querybench.benchmark.reports.markup import FORMATS, LATEX
from querybench.benchmark.reports.part import parts_from
from querybench.benchmark.reports.provenance import missing_datasets
from querybench.benchmark.reports.sections import sections_of
from querybench.benchmark.reports.sweeps import Sweep
from querybench.benchmark.reports.tally import account, answer, tally

LEGEND = (
    "Averages and medians of queries are over the successes. Queries follow the paper's rule, under which some success "
    "checks are free. Calls count every image that the target saw. Distances are mean ℓ₂ norms over all attempts.",
    f"{STAND_IN_MARK} marks stand-in models or images. Their figures say nothing about the published ones.",
    "A cell gets a verdict only at the paper's budget, with at least 100 images and no stand-in. A verdict is "
    "indicative unless the weights and images are the authors' own, as other weights can rightly give other figures.",
)


def render_files(records: list[Record], latest: Latest | None = None) -> dict[str, bytes | Costly]:
    """Every file of the reports folder, by its path there."""
    sections = {name: sections_of(cells, records) for name, cells in tables().items()}
    answers = {name: answer(name, found) for name, found in sections.items()}
    shared = {"titles": TITLES, "legend": LEGEND, "answers": answers}
    drawings = ablation_plots(records)
    pages, files = {"claims.md": claims_page(records, sections, list(drawings))}, dict[str, bytes | Costly]()
    for name, found in sections.items():
        paper, parts, missing = tables()[name][0].paper.title, parts_from(found), found and missing_datasets(found)
        for output in FORMATS:
            pages[f"{name}.{output.suffix}"] = output.render(
                "table", name=name, paper=paper, parts=parts, missing=missing, **shared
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
    drawings = ablation_plots(records) | Sweep.of(records, latest.sweep if latest else ()).plots
    for cells in tables().values():
        for part in parts_from(sections_of(cells, records)):
            drawings |= part.printed_plots
    return {f"figures/{name}.pdf": drawing.file("pdf") for name, drawing in drawings.items()}
