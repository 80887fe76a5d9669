"""How numbers, threats and models are written, in the terminal and on every page."""

import math
from collections.abc import Callable, Iterable, Mapping

from querybench.benchmark.analysis.estimates import Estimate
from querybench.benchmark.papers.titles import TITLES, describe_radius
from querybench.benchmark.records.format import Experiment, Ingredient, Record

NOTHING = "–"
CHECKSUM_LENGTH = len("sha256:") + 12


def count(value: float) -> str:
    """Rounded half up, as in the paper."""
    return str(math.floor(value + 0.5))


def percentage(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def describe_accuracy(value: float | None, mark: str = "") -> str:
    return NOTHING if value is None else f"{value:.2f}{mark}"


def length(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "∞"


def describe_threat(experiment: Experiment) -> str:
    if (epsilon := experiment.epsilon) is None:
        return f"{TITLES[experiment.norm]} with no radius, {experiment.goal}"
    return f"{TITLES[experiment.norm]} ≤ {describe_radius(experiment.norm, epsilon)}, {experiment.goal}"


def with_interval(estimate: Estimate, write: Callable[[float], str], mark: str = "") -> str:
    return write(estimate.value) + mark + (f" ({'–'.join(map(write, estimate.interval))})" if estimate.interval else "")


def describe_interval(estimate: Estimate, write: Callable[[float], str] = "{:.1f}".format) -> str:
    return " to ".join(map(write, estimate.interval or ())) or NOTHING


def describe_holds(record: Record) -> str:
    """Against a randomised target: the share of wrong answers when each success is sent again."""
    holds = [outcome.holds for outcome in record.outcomes if outcome.holds is not None]
    return percentage(100 * sum(holds) / len(holds)) if holds else NOTHING


def unit_of(experiment: Experiment) -> str:
    return "calls" if experiment.protocol.counting == "strict" else "queries"


def budget_axis(experiment: Experiment) -> str:
    return f"Budget, in {unit_of(experiment)}"


def describe_budget(experiment: Experiment) -> str:
    return f"{experiment.protocol.budget:,} {unit_of(experiment)}"


def describe_terms(experiment: Experiment) -> str:
    return f"{describe_threat(experiment)}, with {describe_budget(experiment)} for each image"


def describe_target(target: Ingredient) -> str:
    kind = ", a small stand-in" if target.source.startswith("bundled") else ""
    return target.title if target.title.startswith(target.name) else f"{target.title} ({target.name}{kind})"


def listing(names: Iterable[str]) -> str:
    *others, final = dict.fromkeys(names)
    return f"{', '.join(others)} and {final}" if others else final


def applying(conditions: Mapping[str, object]) -> list[str]:
    """The phrases whose conditions hold."""
    return [phrase for phrase, applies in conditions.items() if applies]
