"""What `querybench attack` and `querybench compare` do, as functions. `docs/own-model.md` describes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from querybench.benchmark.own_model.assessing import assessing
from querybench.benchmark.own_model.choices import AttackSpec
from querybench.benchmark.own_model.comparing import Comparison, ComparisonError, compare
from querybench.benchmark.own_model.cost import dry_run
from querybench.benchmark.own_model.leftovers import Leftovers, discard_all
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.request import DEFAULT_ATTACK, Request
from querybench.benchmark.own_model.summary import PARTIAL, GateError, Summaries, Summary, why_it_fails
from querybench.benchmark.own_model.sweeping import Radius, SweptSummaries, runs_of, sweeps_settings
from querybench.benchmark.records.store import RecordStore, notify_on_stderr
from querybench.benchmark.reports.folder import describe_run, render_run, render_sweep
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data, open_data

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
    eps: Radius | Sequence[Radius] = None,
    **options: Any,
) -> tuple[Summaries, str | None]:
    """Also why the result must not pass, if it must not."""
    seeds, chosen = options.pop("seeds", None), Options.of(options)
    store, runs = RecordStore(Path(chosen.out).expanduser().absolute()), runs_of(norm, eps, seeds, chosen)
    if chosen.dry_run:
        cost = dry_run(model, Request.read(data, attack, norm, *runs[0], store.notify))
        return Summaries([], str(cost), cost), None
    data, done = open_data(data, chosen.images) if len(runs) > 1 else data, []  # A generator can be read only once.
    kept: list[Leftovers] = []
    for run in runs:
        finish = kept.append if len(runs) > 1 else Leftovers.discard
        with assessing(model, data, attack, norm, *run, store, finish) as records:
            done.append((records, failure := why_it_fails(records, chosen.fail_above, store.notify)))
            report = render_run(store, records, chosen.fail_above, failure)
            store.notify(f"wrote {report}, with the images in {store.reports / 'adversarial'}")
    if len(runs) == 1 and not sweeps_settings(chosen):
        return Summaries(records, describe_run(records)), failure
    if failed := next((each for each in done if each[1]), None):  # The report must not show a later run's pass.
        render_run(store, failed[0], chosen.fail_above, failure := failed[1])
    every = [record for records, _ in done for record in records]
    store.notify(f"wrote {render_sweep(store, every)}")
    discard_all(kept)
    return SweptSummaries(every), failure
