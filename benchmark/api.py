"""What `querybench attack` and `querybench compare` do, as functions. `docs/own-model.md` describes them."""

from collections.abc import Sequence
from typing import Any

from querybench.benchmark.own_model.comparing import Comparison, ComparisonError, compare
from querybench.benchmark.own_model.gate import PARTIAL, GateError
from querybench.benchmark.own_model.options import DEFAULT_ATTACK, AttackSpec, ModelSpec, Radius
from querybench.benchmark.own_model.summary import Summaries, Summary
from querybench.benchmark.own_model.sweeping import assess_all
from querybench.benchmark.records.store import notify_on_stderr
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data

__all__ = ["Comparison", "ComparisonError", "GateError", "QuerybenchError", "Summary", "attack", "compare"]


def attack(
    model: ModelSpec,
    data: Data,
    attack: AttackSpec | Sequence[AttackSpec] = DEFAULT_ATTACK,
    norm: str = "linf",
    eps: Radius | Sequence[Radius] = None,
    **options: Any,
) -> Summaries:
    """Attack `model`, write the records, adversarial images and pages to `out`, and return each attack's figures.

    The keywords are `seeds` and the fields of `Options`.
    Raises GateError if the gate fails, and QuerybenchError for bad input.
    """
    summaries, failure = assess_all(model, data, eps, attack=attack, norm=norm, **options)
    if failure:
        raise GateError(failure, summaries)
    if summaries.cost or summaries.partial:
        notify_on_stderr(summaries.result if summaries.cost else PARTIAL)
    return summaries
