"""What `querybench attack` and `querybench compare` do, as functions. `docs/own-model.md` describes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from querybench.benchmark.own_model.assessing import assessing
from querybench.benchmark.own_model.choices import AttackSpec
from querybench.benchmark.own_model.comparing import Comparison, ComparisonError, compare
from querybench.benchmark.own_model.cost import dry_run
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.request import DEFAULT_ATTACK, Request
from querybench.benchmark.own_model.summary import PARTIAL, GateError, Summaries, Summary, why_it_fails
from querybench.benchmark.records.store import RecordStore, notify_on_stderr
from querybench.benchmark.reports.folder import describe_run, render_run
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data

__all__ = ["Comparison", "ComparisonError", "GateError", "QuerybenchError", "Summary", "attack", "compare"]


def attack(
    model: ModelSpec,
    data: Data,
    attack: AttackSpec | Sequence[AttackSpec] = DEFAULT_ATTACK,
    norm: str = "linf",
    eps: float | str | None = None,
    **options: Any,
) -> Summaries:
    """Attack `model`, write the records, adversarial images and pages to `out`, and return each attack's figures.

    The keywords are the fields of `Options`. Raises GateError if the gate fails, and QuerybenchError for bad input.
    """
    summaries, failure = assess(model, data, attack, norm, eps, **options)
    if failure:
        raise GateError(failure, summaries)
    if summaries.cost or summaries.partial:
        notify_on_stderr(summaries.result if summaries.cost else PARTIAL)
    return summaries


def assess(
    model: ModelSpec,
    data: Data,
    attack: AttackSpec | Sequence[AttackSpec] = DEFAULT_ATTACK,
    norm: str = "linf",
    eps: float | str | None = None,
    **options: Any,
) -> tuple[Summaries, str | None]:
    """Also why the result must not pass, if it must not."""
    chosen = Options.of(options)
    store = RecordStore(Path(chosen.out).expanduser().absolute())
    if chosen.dry_run:
        cost = dry_run(model, Request.read(data, attack, norm, eps, chosen, store.notify))
        return Summaries([], str(cost), cost), None
    with assessing(model, data, attack, norm, eps, chosen, store) as records:
        failure = why_it_fails(records, chosen.fail_above, store.notify)
        report = render_run(store, records, chosen.fail_above, failure)
        store.notify(f"wrote {report}, with the images in {store.reports / 'adversarial'}")
    return Summaries(records, describe_run(records)), failure
