"""A table's results as LaTeX floats for someone's own paper."""

import textwrap

from querybench.benchmark.papers.added import RADIUS
from querybench.benchmark.papers.cell import SIMULATOR_PAPER, Cell
from querybench.benchmark.papers.titles import describe_radius
from querybench.benchmark.reports.document import bold
from querybench.benchmark.reports.formats import Latex, fill_template
from querybench.benchmark.reports.metrics import CALLS, SUCCESS, Metric
from querybench.benchmark.reports.tables.result_sets import ResultSet, Subtable
from querybench.benchmark.reports.wording import NOTHING, applying, stand_in_mark
from querybench.methods.vocabulary import PUBLISHED_EPSILON

OPENING = "% Tables to paste into a paper, or to \\input. They need \\usepackage{booktabs,graphicx}.\n"
LETTERS_PER_FIGURE = 7  # of a line of a column's heading
NARROW = 6  # So many columns of figures fit into one column of a page.

latex = Latex().text


def latex_floats(sets: list[ResultSet]) -> bytes:
    return "\n".join([OPENING, *(_float(subtable) for results in sets for subtable in results.subtables)]).encode()


def _float(subtable: Subtable) -> str:
    metrics = list(subtable.metrics)
    if any(cell.addition for cell in subtable.cells):
        metrics.append(CALLS)
    rows = [
        [latex(title), *(_entry(subtable, cell, metric) for cell in cells for metric in metrics)]
        for title, cells in subtable.rows.items()
    ]
    return fill_template(
        "float.tex",
        comment=latex(subtable.parent.heading),
        caption=latex(_caption(subtable, metrics)),
        label=subtable.parent.file_name(subtable.name),
        is_wide=len(metrics) * len(subtable.columns) > NARROW,
        headings=[_heading(subtable, column, max(3, len(metrics))) for column in subtable.columns],
        metrics=[latex(metric.short) for metric in metrics],
        rows=rows,
    )


def _heading(subtable: Subtable, column: str, figures: int) -> list[str]:
    heading = "; ".join([subtable.model(column), *subtable.column_remarks(column)])
    lines = textwrap.wrap(heading, LETTERS_PER_FIGURE * figures, break_long_words=False, break_on_hyphens=False)
    return [latex(line) for line in lines]


def _caption(subtable: Subtable, metrics: list[Metric]) -> str:
    cell = subtable.cells[0]
    runs = [subtable.parent.runs[each] for each in subtable.cells]
    results = [result for each in runs for result in each]
    sizes = {result.figures.images for result in results}
    seeds = max(map(len, runs))
    budget = subtable.parent.protocol.budget
    radius = describe_radius(cell.norm, PUBLISHED_EPSILON[cell.norm])
    threat = f" ({cell.goal}, ε = {radius})" if cell.paper is SIMULATOR_PAPER else ""
    has_stand_ins = any(stand_in_mark(each.record) for each in results)
    sentences = {
        f"{subtable.title}{threat}: {'up to ' * (len(sizes) > 1)}{max(sizes):,} images for each model.": True,
        f"The budget is {budget:,} queries, and counts are over the successes.": cell.full_budget > 1,
        "Calls also count the free success checks.": CALLS in metrics,
        f"Mean ± standard deviation over up to {seeds} seeds.": seeds > 1,
        "The best figure is in bold.": len(subtable.rows) > 1,
        "A dagger marks stand-ins for the original models or images.": has_stand_ins,
        "INVALID marks a run with a success that failed verification.": any(each.rejected for each in results),
    }
    return " ".join(applying(sentences))


def _mean_and_spread(subtable: Subtable, cell: Cell, metric: Metric) -> tuple[str, str]:
    runs = subtable.parent.runs[cell]
    if any(result.rejected for result in runs):
        return "INVALID", ""
    mean, _, spread = metric.pooled([result.figures for result in runs]).partition("±")
    return mean, spread


def _entry(subtable: Subtable, cell: Cell | None, metric: Metric) -> str:
    """The best is among the figures as they are written, at the same radius."""
    if not cell:
        return latex(NOTHING)
    mean, spread = _mean_and_spread(subtable, cell, metric)
    column = [each for each in subtable.columns[cell.column] if each.swept.get(RADIUS) == cell.swept.get(RADIUS)]
    means = [_mean_and_spread(subtable, each, metric)[0] for each in column]
    numbers = [each for each in means if each[0].isdigit()]
    best = (max if metric.name == SUCCESS.name else min)(numbers, key=float, default=None)
    is_best = len(column) > 1 and mean == best and float(mean) > 0
    entry = latex(bold(mean) if is_best else mean)
    if spread:
        entry += rf"{{\tiny$\pm${spread}}}"
    return entry + latex(subtable.mark(cell) if metric is subtable.metrics[0] else "")
