"""Composes the pages and plots from records."""

from functools import partial

from querybench.benchmark.analysis.arenas import arenas_of
from querybench.benchmark.papers.ablations import ablation_cells
from querybench.benchmark.papers.catalogue import is_ranked, tables
from querybench.benchmark.papers.cell import SIMULATOR_PAPER
from querybench.benchmark.papers.claims import DAST_CLAIMS, PUBLISHED_CLAIMS, SOURCES_OF_THE_SAVING
from querybench.benchmark.papers.dast import DAST
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Latest
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.attack_pages import attack_files
from querybench.benchmark.reports.audit_tables import checks_of
from querybench.benchmark.reports.claim_tables import tabulate_claim, tabulate_dast_claim
from querybench.benchmark.reports.drawing import drawing
from querybench.benchmark.reports.layout import STAND_IN_MARK, lay_out
from querybench.benchmark.reports.markup import FORMATS, MARKDOWN
from querybench.benchmark.reports.provenance import INGREDIENT_HEADERS, ingredient_rows, missing_datasets, notes
from querybench.benchmark.reports.sections import Section, sections_of
from querybench.benchmark.reports.substitutes import substitute_annexes
from querybench.benchmark.reports.tally import comparison, not_run, tally

LEGEND = (
    "Averages and medians of queries are over the successes. Queries follow the paper's rule, under which some success "
    "checks are free. Calls count every image that the target saw. Distances are mean ℓ₂ norms over all attempts.",
    f"{STAND_IN_MARK} marks a figure from stand-in models or images. It says nothing about the published one.",
    "A cell gets a verdict only at the paper's budget, with at least 100 images and no stand-in. A verdict is "
    "indicative, and in brackets in the tables, unless the weights and images are the authors' own.",
)


def render_files(records: list[Record], latest: Latest | None = None) -> dict[str, bytes | Costly]:
    """Every file of the reports folder, by its path there."""
    sections = {name: sections_of(cells, records) for name, cells in tables().items()}
    plots = {name: _plots(name, found) for name, found in sections.items()}
    shared = {"titles": TITLES, "legend": LEGEND}
    rendered = {}
    for output in FORMATS:
        for name in sections:
            rendered[f"{name}.{output.suffix}"] = output.render(
                "table",
                name=name,
                paper=tables()[name][0].paper.title,
                sections=sections[name],
                lay_out=lay_out,
                ingredient_headers=INGREDIENT_HEADERS,
                ingredient_rows=ingredient_rows,
                notes=notes,
                annexes=lambda section: checks_of(section) + substitute_annexes(section),
                missing_datasets=missing_datasets,
                plots=[list(drawn) for drawn in plots[name]],
                **shared,
            )
        rendered[f"summary.{output.suffix}"] = output.render(
            "summary",
            tables=sections,
            tally=tally(sections),
            comparison=comparison,
            not_run=not_run,
            **shared,
        )
    images = _ablation_plots(records)
    rendered["claims.md"] = _claims_page(records, sections, list(images))
    images |= {path: image for table in plots.values() for drawn in table for path, image in drawn.items()}
    pages = {name: text.encode() for name, text in rendered.items()}
    return {**pages, **images, **attack_files(records, latest or Latest())}


def _plots(table: str, sections: list[Section]) -> list[dict[str, Costly]]:
    """For each section. A plot stands only in the first section that can draw it."""
    if not sections:
        return []
    # Matplotlib is slow to load.
    from querybench.benchmark.reports.plots import plots_of
    from querybench.benchmark.reports.substitute_plots import substitute_plots

    draw = {SIMULATOR_PAPER: plots_of, DAST: substitute_plots}[sections[0].cells[0].paper]
    plots: list[dict[str, Costly]] = []
    for section in sections:
        plots.append(
            {path: png for path, png in draw(table, section).items() if not any(path in each for each in plots)}
        )
    return plots


def _ablation_plots(records: list[Record]) -> dict[str, Costly]:
    # The two goals have different budgets under quick, so each protocol gets a figure of its own.
    if not (sections := sections_of(list(ablation_cells()), records)):
        return {}
    from querybench.benchmark.reports.ablation_plots import plot_ablations

    return {
        f"figures/figure3-{number}.png": drawing(section.records, section.heading, partial(plot_ablations, section))
        for number, section in enumerate(sections, 1)
    }


def _claims_page(records: list[Record], sections: dict[str, list[Section]], ablation_plots: list[str]) -> str:
    arenas = arenas_of(filter(is_ranked, records))
    groups = {
        "The Simulator Attack, by the paper": PUBLISHED_CLAIMS,
        "Where its saving comes from": SOURCES_OF_THE_SAVING,
    }
    tabulated = {heading: [tabulate_claim(claim, arenas) for claim in claims] for heading, claims in groups.items()}
    dast = [tabulate_dast_claim(claim, sections[claim.table]) for claim in DAST_CLAIMS]
    papers = SIMULATOR_PAPER.title, DAST.title
    return MARKDOWN.render("claims", papers=papers, groups=tabulated, dast=dast, ablation_plots=ablation_plots)
