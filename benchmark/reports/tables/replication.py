"""The page that tests the papers without their weights: on public networks, and with a slim generator for DaST."""

import math
from functools import partial
from typing import TYPE_CHECKING

from querybench.benchmark.analysis.estimates import Estimate, rejected_in
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.findings import Finding, Findings
from querybench.benchmark.papers.relative_cost import BASELINE, Row, Run, replication_runs
from querybench.benchmark.papers.replication import TABLES, replication_cells
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.papers.verdicts import COUNT_MARGIN
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.document import Document, Table, Text, bold, code
from querybench.benchmark.reports.plots import PAGE_WIDTH, Plot, add_legend, style
from querybench.benchmark.reports.tables.provenance import networks_used
from querybench.benchmark.reports.wording import (
    NOTHING,
    STAND_IN_MARK,
    applying,
    describe_verdict,
    listing,
    percentage,
    with_interval,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Line = tuple[str, list[float], list[Run]]  # of a plot: its name, the published figures and our runs

# By the attack and the kind of its frozen Simulator
SIMULATORS = {
    ("simulator_schedule", None): "None",
    ("simulator_frozen", "trained"): "Meta-trained",
    ("simulator_frozen", "other"): "Another network",
    ("simulator_frozen", "itself"): "The target itself",
}
ROWS_NOTE = (
    "An attack's relative cost is its mean queries divided by Bandits' on the same network and images. Bandits' own "
    "rows give its mean queries. A row agrees if our 95 % interval, averaged over the networks, lies within a factor "
    f"of {COUNT_MARGIN:g} of the range of the paper's four targets, and on their side of 1. Its success rate must not "
    "be clearly lower either. It differs if at least two networks were tried, and all lie beyond that factor on the "
    "same side."
)
BRACKET_NOTE = (
    "The Simulator Attack's cost relative to Bandits, with four frozen Simulators. With none, it still takes its free "
    "steps between queries. With the target itself, every simulated answer is exact. The last column sets the paper's "
    "four ratios against the 95 % intervals of those two ends."
)
DAST_NOTE = (
    "Success rates in per cent against the authors' Azure model, after 2 million queries with our slim generator. "
    "The frozen generator is a control, and has no part in the verdict."
)
LEGEND = (
    "As in the paper, means are over the successes, queries follow its rule, and the budget is 10,000. A cost needs "
    "30 successes. Brackets hold 95 % intervals.",
    "These networks have other architectures than the paper's. So a row that agrees shows that the paper's ranking "
    "carries over, and one that differs does not show that its figures are wrong.",
    f"{STAND_IN_MARK} marks an attack whose own network is a stand-in for the paper's: the surrogate, the "
    "auto-encoder, the Simulator or the generator. That may explain a difference.",
)


def replication_page(records: list[Record], findings: dict[str, Findings]) -> Document:
    """`findings` are by table."""
    page = Document("Replication")
    runs = replication_runs(records)
    for table in TABLES:
        rows = findings[table].rows
        if rows:
            section = page.section(TITLES[table])
            section.add(Table.of([_row(row) for row in rows], note=ROWS_NOTE), _rows_plot(table, rows))
            section.add(Table.of([_run(run) for row in rows for run in row.runs], "Each network"), folded=True)
    page.add(_bracket(runs, findings["table3"].rows), _slim_dast(findings["dast5"]))
    if not page.items:
        command = code('pytest benchmark/studies.py -k "replication and bracket and resnet20" --images 100')
        page.add(("Nothing has been replicated on 100 images yet. To begin: ", command))
    page.add(networks_used([run.record for run in runs]), _left_out(records, runs), folded=True)
    page.add_legend(*LEGEND)
    return page


def _left_out(records: list[Record], runs: list[Run]) -> Table:
    shown = {record.experiment.key for record in _records(runs)} | {record.grown_from for record in records}
    cells = {cell.name for cell in replication_cells()}
    rows = [
        {
            "Record": record.experiment.key,
            "Images": f"{len(record.outcomes):,}",
            "Budget": f"{record.experiment.protocol.budget:,}",
            "Failed verification": str(len(rejected_in(record))),
        }
        for record in records
        if record.experiment.cell in cells and record.experiment.key not in shown
    ]
    note = (
        "A record counts if it has at least 100 images, the full budget, float32 and no failed verification, and if "
        "Bandits ran on the same images with the same seed. Of several, the largest counts."
    )
    return Table.of(rows, "Records that are left out", note)


def _number(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _span(values: list[float]) -> str:
    return f"{_number(min(values))}–{_number(max(values))}"


def _attack(run: Run) -> str:
    return TITLES[run.cell.attack] + STAND_IN_MARK * run.has_stand_in


def _row(row: Row) -> dict[str, Text]:
    cell = row.cells[0]
    return {
        "Setting": cell.block_title,
        "Attack": "Bandits, in queries" if cell.attack == BASELINE else cell.attack_title,
        "Paper": _span(row.published),
        "Agrees within": _span(list(row.agreeing_band)),
        "Ours": with_interval(row.cost, _number) if row.cost else NOTHING,
        "Networks": ", ".join(run.cell.target_title for run in row.runs),
        "Verdict": bold(describe_verdict(row.verdict)),
    }


def _run(run: Run) -> dict[str, Text]:
    figures = run.figures
    return {
        "Setting": run.cell.block_title,
        "Attack": run.cell.attack_title + STAND_IN_MARK * run.has_stand_in,
        "Network": run.cell.target_title,
        "Images": f"{figures.images:,}",
        "Success %": percentage(figures.success_rate.value),
        "Avg. queries": f"{figures.mean_queries.value:,.0f}" if figures.mean_queries else NOTHING,
        "Relative cost": with_interval(run.cost(), _number) if run.baseline and run.has_cost else NOTHING,
    }


def _records(runs: list[Run]) -> list[Record]:
    return [record for run in runs for record in (run.record, run.baseline) if record]


def _rows_plot(table: str, rows: list[Row]) -> Plot | None:
    rows = [row for row in rows if row.cells[0].attack != BASELINE]
    if not rows:
        return None
    panels = {
        title: [(_attack(row.runs[0]), row.published, row.runs) for row in block]
        for title, block in grouped(rows, lambda row: row.cells[0].block_title).items()
    }
    title = "Cost relative to Bandits: ours on public networks, and in grey the range of the paper's four targets"
    records = _records([run for row in rows for run in row.runs])
    return Plot(f"replication-{table}", title, records, partial(_draw, panels))


def _bracket(runs: list[Run], rows: list[Row]) -> Document | None:
    published = {row.cells[0].block_title: row.published for row in rows if row.cells[0].attack == "simulator"}
    runs = [run for run in runs if _simulator(run) and run.has_cost and run.cell.block_title in published]
    if not runs:
        return None
    lines = []
    panels: dict[str, list[Line]] = {}
    for title, block in grouped(runs, lambda run: run.cell.block_title).items():
        for on_one_network in grouped(block, lambda run: run.cell.target).values():
            lines.append(_bracket_row(on_one_network, published[title]))
        panels[title] = [
            (name + _simulator_mark(alike[0]), published[title], alike)
            for name, alike in grouped(block, _simulator).items()
        ]
    title = "The Simulator Attack's cost relative to Bandits, by its Simulator, and in grey the published range"
    section = Document("How much can a Simulator save?")
    section.add(Table.of(lines, note=BRACKET_NOTE), Plot("bracket", title, _records(runs), partial(_draw, panels)))
    return section


def _bracket_row(runs: list[Run], published: list[float]) -> dict[str, str]:
    costs = {_simulator(run): run.cost() for run in runs}
    return {
        "Setting": runs[0].cell.block_title,
        "Network": runs[0].cell.target_title,
        **dict.fromkeys(SIMULATORS.values(), "not run"),
        **{_simulator(run): with_interval(run.cost(), _number, _simulator_mark(run)) for run in runs},
        "Paper": _span(published),
        "The paper's range": _place(published, costs),
    }


def _simulator(run: Run) -> str:
    return SIMULATORS.get((run.cell.attack, run.cell.simulator), "")


def _simulator_mark(run: Run) -> str:
    return STAND_IN_MARK * (run.has_stand_in and run.cell.simulator == "trained")


def _place(published: list[float], costs: dict[str, Estimate]) -> str:
    none, *_, itself = (costs.get(name) for name in SIMULATORS.values())
    if not none or not itself:
        return NOTHING
    if none.is_below(min(published)):
        return "costlier than no Simulator"
    if itself.is_above(max(published)):
        return "cheaper than the target itself"
    overlaps = {
        "no Simulator": not none.is_above(max(published)),
        "the target itself": not itself.is_below(min(published)),
    }
    ends = applying(overlaps)
    return f"overlaps {listing(ends)}" if ends else "between the two ends"


def _draw(panels: dict[str, list[Line]], figure: "Figure") -> None:
    runs = [run for lines in panels.values() for *_, of_line in lines for run in of_line]
    networks = list(dict.fromkeys(run.cell.target_title for run in runs))
    across = min(len(panels), 2)
    down = math.ceil(len(panels) / across)
    figure.set_size_inches(PAGE_WIDTH, 1 + 2.1 * down)
    for number, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, number)
        _draw_panel(axes, lines, networks)
        axes.set_title(title, fontsize=9)
    add_legend(figure, len(networks))


def _draw_panel(axes: "Axes", lines: list[Line], networks: list[str]) -> None:
    for height, (_, published, runs) in enumerate(lines):
        axes.barh(height, max(published) - min(published), 0.8, min(published), color="0.82")
        for place, run in enumerate(run for run in runs if run.has_cost):
            cost = run.cost()
            look = style(networks.index(run.cell.target_title))
            look["linestyle"] = "none"
            shifted = height + 0.2 * (place - (len(runs) - 1) / 2)
            axes.hlines(shifted, *cost.interval or (), color=look["color"], linewidth=1)
            axes.plot(cost.value, shifted, label=run.cell.target_title, **look)
    axes.axvline(1, color="0.5", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(lines)), [name for name, *_ in lines])
    axes.invert_yaxis()


def _slim_dast(findings: Findings) -> Table:
    frozen = {each.cell: each for each in findings.frozen_dast}
    rows: list[dict[str, Text]] = [
        {
            "Goal": each.cell.goal,
            "Attack": each.cell.attack_title,
            "Paper": _published_rate(each.cell),
            "Ours, by seed": _rates(each),
            "Frozen generator": _rates(frozen[each.cell]) if each.cell in frozen else "not run",
            "Images": listing(f"{result.figures.images:,}" for result in each.results),
            "Verdict": bold(describe_verdict(each.verdict)),
        }
        for each in findings.slim_dast
    ]
    return Table.of(rows, "DaST Table 5: DaST-P against the Azure model", DAST_NOTE)


def _published_rate(cell: Cell) -> str:
    assert cell.published
    return percentage(cell.published.success_rate)


def _rates(finding: Finding) -> str:
    return ", ".join(percentage(result.figures.success_rate.value) for result in finding.results)
