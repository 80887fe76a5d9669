"""Whether an assessment meets the thresholds of a gate. The exit status and the report both come from here."""

from collections.abc import Iterator
from typing import NamedTuple

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.estimates import Estimate
from querybench.benchmark.records.latest import Thresholds


class Check(NamedTuple):
    passed: bool
    sentence: str


def check_thresholds(assessment: Assessment, thresholds: Thresholds) -> Iterator[Check]:
    if thresholds.fail_above is not None:
        share = assessment.broken_share.value
        passed = share <= thresholds.fail_above
        against = f"{'within' if passed else 'more than'} {thresholds.fail_above:g} %"
        attacks = ", ".join(_successful_attacks(assessment))
        by = f" (by {attacks})" if attacks else ""
        yield Check(passed, f"The model was fooled on {share:.4g} % of the images, {against}{by}.")
    if thresholds.min_robust_accuracy is not None:
        yield _at_least("robust accuracy", assessment.robust_accuracy, thresholds.min_robust_accuracy)
    if thresholds.min_clean_accuracy is not None:
        yield _at_least("clean accuracy", assessment.clean_accuracy, thresholds.min_clean_accuracy)


def _at_least(name: str, accuracy: Estimate | None, least: float) -> Check:
    if not accuracy:
        return Check(False, f"There is no {name} to set against {least:g} %. It needs a finished run on labelled data.")
    passed = accuracy.value >= least
    against = "which meets" if passed else "below"
    return Check(passed, f"The {name} is {accuracy.value:.4g} %, {against} the minimum of {least:g} %.")


def _successful_attacks(assessment: Assessment) -> list[str]:
    records = [record for record in assessment.records if any(outcome.success for outcome in record.outcomes)]
    names = list(dict.fromkeys(record.experiment.attack for record in records))
    if assessment.white_box and not assessment.black_box_only:
        names += [f"white-box {name}" for name in assessment.white_box_attacks]
    return names
