"""An assessment for programs to read."""

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.estimates import Estimate
from querybench.benchmark.reports.headline import UPPER_BOUND, describe_result


def assessment_object(assessment: Assessment) -> dict[str, object]:
    experiment, fixed = assessment.experiment, assessment.fixed_set
    budgets = assessment.budgets if assessment.robust_accuracy() else []
    return {
        "result": describe_result(assessment),
        "note": UPPER_BOUND,
        "finished": not assessment.unfinished,
        "images": fixed.images if fixed else None,
        **as_keys("clean_accuracy", assessment.clean_accuracy),
        **as_keys("robust_accuracy", assessment.robust_accuracy()),
        **as_keys("white_box_accuracy", assessment.white_box_accuracy),
        "attacked": len(assessment.attacked),
        "broken": len(assessment.broken),
        "by_budget": [
            *({"budget": each, **as_keys("robust_accuracy", assessment.robust_accuracy(each))} for each in budgets),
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
