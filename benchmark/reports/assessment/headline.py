"""An assessment in words, in a small table, as a curve and as JSON. None calls an accuracy what is not one."""

from collections.abc import Iterable

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.estimates import Estimate, rejected_in, success_rate
from querybench.benchmark.reports.document import Table
from querybench.benchmark.reports.plots import Curve, success_by_budget
from querybench.benchmark.reports.wording import describe_interval, describe_terms, length, percentage, unit_of

UPPER_BOUND = (
    "Robust accuracy is the share of a fixed set of images that the model gets right and that no attack broke. It is "
    "an upper bound: a stronger attack or a larger budget can only lower it."
)


def describe_result(assessment: Assessment) -> str:
    return _describe_figure(assessment) + describe_rejections(assessment)


def describe_rejections(*assessments: Assessment) -> str:
    """A sentence to follow the result, if there are any. Those images were not attacked to the end."""
    count = sum(outcome.image not in each.broken for each in assessments for outcome in rejected_in(*each.records))
    return f" Do not rely on this: {count:,} claims failed verification, and count as unbroken." if count else ""


def _describe_figure(assessment: Assessment) -> str:
    experiment = assessment.experiment
    fixed = assessment.fixed_set
    model = experiment.ingredients["target"].name
    attacked = len(assessment.attacked)
    terms = describe_terms(experiment)
    broke = f"broke {len(assessment.broken):,} of {attacked:,} images"
    if assessment.unfinished:
        return f"The run on {model} is unfinished, so it shows no robustness: so far the attacks {broke} ({terms})."
    if experiment.epsilon is None:
        distance = length(assessment.distances[experiment.protocol.budget].value)
        return f"The median distance that fools {model} is at most {distance}, on {attacked:,} images ({terms})."
    if fixed and (robust := assessment.robust_accuracy) and (clean := assessment.clean_accuracy):
        return (
            f"The robust accuracy of {model} is at most {percentage(robust.value)} % (95 % interval "
            f"{describe_interval(robust)}), beside a clean accuracy of {percentage(clean.value)} %, on "
            f"{fixed.images:,} images ({terms})."
        )
    return f"On {model}, the attacks {broke} ({terms}); {_why_no_accuracy(assessment)}."


def _why_no_accuracy(assessment: Assessment) -> str:
    if not (fixed := assessment.fixed_set):
        return "these records hold no fixed set of images, so they give no accuracy"
    if fixed.is_bundled_sample:
        return "the few bundled images cannot stand for its accuracy"
    return "with no labels that counts changed answers, and gives no accuracy"


def tabulate_figures(assessment: Assessment) -> Table:
    experiment = assessment.experiment
    attacked = len(assessment.attacked)
    white_box = assessment.white_box
    shares = {"Clean accuracy": assessment.clean_accuracy}
    if robust := assessment.robust_accuracy:
        shares["Robust accuracy, at most"] = robust
        for budget in assessment.budgets[-2::-1]:
            shares[f"… within {budget:,} {unit_of(experiment)}"] = assessment.black_box_accuracy(budget)
        shares["Accuracy under white-box PGD"] = assessment.white_box_accuracy
    if experiment.epsilon is not None and not assessment.unfinished:
        shares[f"Broken, of the {attacked:,} attacked"] = assessment.broken_share
    if white_box is not None and not robust:
        shares["Broken by white-box PGD"] = success_rate(len(white_box), attacked)
    rows = [(name, f"{percentage(share.value)} %", describe_interval(share)) for name, share in shares.items() if share]
    for calls, distance in assessment.distances.items():
        rows.append(
            (f"Median distance after {calls:,} calls", length(distance.value), describe_interval(distance, length))
        )
    return Table(("Figure", "Value", "95 % interval"), rows)


def caveats(assessment: Assessment) -> Iterable[str]:
    fixed = assessment.fixed_set
    broken = assessment.black_box.keys()
    if assessment.unfinished:
        yield "The run reached its cap on calls. Images that it had not finished may yet be broken."
    if assessment.robust_accuracy:
        yield UPPER_BOUND
    if assessment.experiment.goal == "targeted":
        yield "An image counts as broken only if the model gives the target class."
    if fixed and (spared := len(set(fixed.right) - assessment.attacked)) and assessment.robust_accuracy:
        yield f"Right images that were in that class already, and count as unbroken: {spared:,}."
    if missed := len((assessment.white_box or set()) - broken):
        yield f"White-box PGD reads the model's gradients. Images that it broke and the queries did not: {missed:,}."


def unbroken_curve(assessment: Assessment, broken: dict[int, int]) -> Curve:
    """The share of images that are left. It is of the fixed set if that gives an accuracy, or else of the attacked."""
    fixed = assessment.fixed_set
    images = assessment.attacked
    right, among = (fixed.right, fixed.images) if fixed and assessment.robust_accuracy else (images, len(images))
    counts = [broken[image] for image in right if image in broken]
    budgets, fallen = success_by_budget(counts, among, assessment.experiment.protocol.budget)
    return budgets, [100 * len(right) / among - share for share in fallen]


def unbroken_axis(assessment: Assessment) -> str:
    if assessment.unfinished:
        return "Unbroken % so far"
    return "Robust accuracy %, at most" if assessment.robust_accuracy else "Unbroken % of the attacked"


def assessment_object(assessment: Assessment) -> dict[str, object]:
    experiment = assessment.experiment
    fixed = assessment.fixed_set
    budgets = assessment.budgets if assessment.robust_accuracy else []
    return {
        "result": describe_result(assessment),
        "note": UPPER_BOUND,
        "finished": not assessment.unfinished,
        "images": fixed.images if fixed else None,
        **as_keys("clean_accuracy", assessment.clean_accuracy),
        **as_keys("robust_accuracy", assessment.robust_accuracy),
        **as_keys("white_box_accuracy", assessment.white_box_accuracy),
        "attacked": len(assessment.attacked),
        "broken": len(assessment.broken),
        "by_budget": [
            *({"budget": each, **as_keys("robust_accuracy", assessment.black_box_accuracy(each))} for each in budgets),
            *({"budget": calls, **as_keys("median_distance", each)} for calls, each in assessment.distances.items()),
        ],
        "attacks": sorted({record.experiment.attack for record in assessment.records}),
        **experiment.model_dump(include={"norm", "goal", "epsilon"}),
        **experiment.protocol.model_dump(include={"budget", "counting", "seed"}),
        **{
            key: experiment.ingredients[role].model_dump(include={"name", "checksum"})
            for key, role in (("model", "target"), ("data", "images"))
        },
        "finished_at": max(record.finished_at for record in assessment.records).isoformat(),
    }


def as_keys(name: str, estimate: Estimate | None) -> dict[str, object]:
    """A plain number, and its interval under a key of its own. JSON has no infinity, so that is null too."""

    def plain(value: float) -> float | None:
        return None if value == float("inf") else float(f"{value:.6g}")

    interval = list(map(plain, estimate.interval)) if estimate and estimate.interval else None
    return {name: plain(estimate.value) if estimate else None, f"{name}_interval": interval}
