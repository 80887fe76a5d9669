"""The report on one model, from every attack of its arena."""

from collections import Counter
from operator import itemgetter

from querybench.benchmark.analysis.assessment import Assessment, broken_by, broken_share
from querybench.benchmark.analysis.pairwise import costs
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.latest import Command
from querybench.benchmark.reports.curves import Plot
from querybench.benchmark.reports.examples import class_name, examples_of, image_name
from querybench.benchmark.reports.headline import describe_result, standing_curve, standing_title, tabulate_figures
from querybench.benchmark.reports.markup import Annex
from querybench.benchmark.reports.page import Gate, Page, describe_date
from querybench.benchmark.reports.ranking import LEGEND, Ranking
from querybench.benchmark.reports.wording import NOTHING, budget_axis, describe_holds

SHOWN_IMAGES = 20


def assessment_of(ranking: Ranking) -> Assessment:
    """A command that reaches its cap leaves its last record unfinished."""
    return Assessment(ranking.arena.records, ranking.arena.records[-1].is_partial)


def gate_of(records: list[Record], command: Command) -> Gate | None:
    """It is on the attacks of that command alone, as the exit status was."""
    own = [record for record in records if record.experiment.key in command.keys]
    if command.fail_above is None or not own:
        return None
    share, attacks = broken_share(own).value, ", ".join(dict.fromkeys(each.experiment.attack for each in own))
    reason = (
        f"The gate allows {command.fail_above:g} % of the attacked images to break, "
        f"and this run ({attacks}) broke {share:.4g} %."
    )
    if share > command.fail_above:
        return Gate(False, reason)
    if any(record.is_partial for record in own):
        return Gate(False, f"{reason} An unfinished run cannot pass.")
    return Gate(False, f"{reason} {command.failure}") if command.failure else Gate(True, reason)


def assessment_page(ranking: Ranking) -> Page:
    assessment, experiment = assessment_of(ranking), ranking.arena.experiment
    own = {title: record for title, record in ranking.entries.items() if record.experiment.protocol.on_own_model}
    model, images = experiment.ingredients["target"], experiment.ingredients["images"]
    return Page(
        title=ranking.heading,
        result=describe_result(assessment),
        gate=None,
        figures=tabulate_figures(assessment),
        facts={
            "Date": describe_date(assessment.records),
            "Model": f"{model.name}, {model.checksum}",
            "Attacked images": f"{images.name}, {images.checksum}",
        },
        plot=_plot(ranking, assessment) if ranking.has_radius else ranking.plot,
        examples=examples_of(own),
        annexes=[
            ranking.table,
            ranking.stages,
            _saved(own),
            *([_easiest(own)] if ranking.has_radius else []),
            _settings(own),
            ranking.ingredients,
        ],
        remarks=assessment.records[-1].remarks,
        legend=[
            *LEGEND,
            "This page shows every attack in its folder on the same model, images, threat and budget. An image counts "
            "as broken if any of them broke it.",
        ],
    )


def _plot(ranking: Ranking, assessment: Assessment) -> Plot:
    together = "all attacks, UNFINISHED" if assessment.unfinished else "all attacks together"
    broken = {together: assessment.broken} if len(ranking.entries) > 1 or assessment.unfinished else {}
    broken |= {title: broken_by([each]) for title, each in ranking.entries.items() if ranking.arena.is_whole(each)}
    curves = {title: standing_curve(assessment, each) for title, each in broken.items()}
    return Plot(budget_axis(assessment.experiment), standing_title(assessment), ranking.budget, curves)


def _saved(records: dict[str, Record]) -> Annex:
    rows = []
    for title, record in records.items():
        kinds = Counter(str(outcome.saved).rpartition(".")[2] for outcome in record.outcomes if outcome.success)
        counts = (f"{number:,}" for number in (kinds.total(), kinds["png"], kinds["npy"], record.total_calls or 0))
        rows.append((title, *counts, describe_holds(record), f"adversarial/{record.experiment.key}"))
    return Annex(
        "Adversarial images",
        "Each PNG still fools the model from inside the ball. The other successes exist only in "
        "floating point, or fool a randomised model only sometimes, and are saved as arrays. "
        "Total calls are all that the model saw, and for the first attack of a command it includes the screening.",
        ("Attack", "Successes", "As PNG", "Only as an array", "Total calls", "Repeats that fool it, %", "Folder"),
        rows,
    )


def _easiest(records: dict[str, Record]) -> Annex:
    best: dict[int, tuple[int, str, str, str, str]] = {}
    for title, record in records.items():
        spent = costs(record)
        for outcome in record.outcomes:
            if outcome.success:
                after = NOTHING if outcome.answer is None else class_name(record, outcome.answer)
                entry = spent[outcome.image], title, image_name(outcome), class_name(record, outcome.label), after
                best[outcome.image] = min(entry, best.get(outcome.image, entry))
    rows = [(*named, str(cost), title) for cost, title, *named in sorted(best.values(), key=itemgetter(0))]
    reading = f"At least one attack succeeded on {len(best):,} images. Each folder's images.csv lists them all."
    headers = "Image", "Before", "After", "Cost", "Attack"
    return Annex("The images that fell first", reading, headers, rows[:SHOWN_IMAGES])


def _settings(records: dict[str, Record]) -> Annex:
    rows = [
        (title, ", ".join(f"{name}={value}" for name, value in record.experiment.settings.items()) or NOTHING)
        for title, record in records.items()
    ]
    return Annex("Settings", "", ("Attack", "Settings"), rows)
