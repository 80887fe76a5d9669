"""The report on one model, from every attack on the same images, threat and budget."""

from collections import Counter
from functools import partial
from operator import itemgetter

from querybench.benchmark.analysis.assessment import Assessment, broken_by
from querybench.benchmark.analysis.pairwise import costs
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Command
from querybench.benchmark.reports.assessment.examples import class_name, examples, image_name
from querybench.benchmark.reports.assessment.headline import (
    caveats,
    describe_result,
    tabulate_figures,
    unbroken_axis,
    unbroken_curve,
)
from querybench.benchmark.reports.assessment.leaderboard import LEGEND, Ranking
from querybench.benchmark.reports.document import Bullets, Document, Gate, Table
from querybench.benchmark.reports.plots import Plot, draw_budget_plot
from querybench.benchmark.reports.wording import NOTHING, budget_axis, describe_date, describe_holds

SHOWN_IMAGES = 20


def assessment_of(ranking: Ranking) -> Assessment:
    """A command that reaches its cap leaves its last record unfinished."""
    return Assessment(ranking.group.records, ranking.group.records[-1].is_partial)


def gate_of(records: list[Record], command: Command) -> Gate | None:
    """It is on the attacks of that command alone, as the exit status was."""
    own = [record for record in records if record.experiment.key in command.keys]
    if command.fail_above is None or not own:
        return None
    share = Assessment.of_command(own).broken_share.value
    attacks = ", ".join(dict.fromkeys(each.experiment.attack for each in own))
    reason = (
        f"The gate allows {command.fail_above:g} % of the attacked images to break, "
        f"and this run ({attacks}) broke {share:.4g} %."
    )
    if share > command.fail_above:
        return Gate(False, reason)
    if any(record.is_partial for record in own):
        return Gate(False, f"{reason} An unfinished run cannot pass.")
    return Gate(False, f"{reason} {command.failure}") if command.failure else Gate(True, reason)


def report_page(ranking: Ranking, gate: Gate | None = None) -> Document:
    assessment = assessment_of(ranking)
    own = {title: record for title, record in ranking.entries.items() if record.experiment.protocol.on_own_model}
    model = assessment.experiment.ingredients["target"]
    images = assessment.experiment.ingredients["images"]
    facts = [
        f"Date: {describe_date(assessment.records)}",
        f"Model: {model.name}, {model.checksum}",
        f"Attacked images: {images.name}, {images.checksum}",
    ]
    page = Document(ranking.heading)
    page.add(describe_result(assessment), gate, Bullets(facts))
    page.add(tabulate_figures(assessment), " ".join(caveats(assessment)))
    page.add(_plot(ranking, assessment) if ranking.has_radius else ranking.plot)
    page.add(examples(own, ranking.mark))
    page.section("How the model and the images were read").add(Bullets(assessment.records[-1].remarks))
    page.add(Table.of(ranking.rows, "The attacks", ranking.description), ranking.stages, _saved(own))
    if ranking.has_radius:
        page.add(_easiest(own))
    page.add(_settings(own), ranking.ingredients)
    page.add_legend(
        *LEGEND,
        "This page shows every attack in its folder on the same model, images, threat and budget. An image counts "
        "as broken if any of them broke it.",
    )
    return page


def _plot(ranking: Ranking, assessment: Assessment) -> Plot:
    together = "all attacks, UNFINISHED" if assessment.unfinished else "all attacks together"
    broken = {together: assessment.black_box} if len(ranking.entries) > 1 or assessment.unfinished else {}
    broken |= {title: broken_by([record]) for title, record in ranking.ranked.items()}
    curves = {title: unbroken_curve(assessment, each) for title, each in broken.items()}
    labels = budget_axis(assessment.experiment), unbroken_axis(assessment)
    draw = partial(draw_budget_plot, curves=curves, budget=ranking.budget, labels=labels)
    return Plot(f"curve-{ranking.mark}", ranking.heading, assessment.records, draw, "svg")


def _saved(records: dict[str, Record]) -> Table:
    rows = []
    for title, record in records.items():
        kinds = Counter(str(outcome.saved).rpartition(".")[2] for outcome in record.outcomes if outcome.success)
        rows.append(
            {
                "Attack": title,
                "Successes": f"{kinds.total():,}",
                "As PNG": f"{kinds['png']:,}",
                "Only as an array": f"{kinds['npy']:,}",
                "Total calls": f"{record.total_calls or 0:,}",
                "Repeats that fool it, %": describe_holds(record),
                "Folder": f"adversarial/{record.experiment.key}",
            }
        )
    note = (
        "Each PNG still fools the model from inside the ball. The other successes exist only in floating point, or "
        "fool a randomised model only sometimes, and are saved as arrays. Total calls are all that the model saw, and "
        "for the first attack of a command they include selecting the images."
    )
    return Table.of(rows, "Adversarial images", note)


def _easiest(records: dict[str, Record]) -> Table:
    best: dict[int, tuple[int, str, str, str, str]] = {}
    for title, record in records.items():
        spent = costs(record)
        for outcome in record.outcomes:
            if outcome.success:
                after = NOTHING if outcome.answer is None else class_name(record, outcome.answer)
                entry = spent[outcome.image], title, image_name(outcome), class_name(record, outcome.label), after
                best[outcome.image] = min(entry, best.get(outcome.image, entry))
    rows = [(*named, str(cost), title) for cost, title, *named in sorted(best.values(), key=itemgetter(0))]
    note = f"At least one attack succeeded on {len(best):,} images. Each folder's images.csv lists them all."
    headers = "Image", "Before", "After", "Cost", "Attack"
    return Table(headers, rows[:SHOWN_IMAGES], "The images that fell first", note)


def _settings(records: dict[str, Record]) -> Table:
    rows = [
        (title, ", ".join(f"{name}={value}" for name, value in record.experiment.settings.items()) or NOTHING)
        for title, record in records.items()
    ]
    return Table(("Attack", "Settings"), rows, "Settings")
