"""`attack`: what `querybench attack` does, as a function. `docs/own-model.md` describes both."""

from collections.abc import Sequence
from typing import Any

from querybench.benchmark.assess.attack_list import AttackSource
from querybench.benchmark.assess.cost import dry_run
from querybench.benchmark.assess.drafts import discard_if_all_finished
from querybench.benchmark.assess.gate import PARTIAL, GateError, why_it_fails
from querybench.benchmark.assess.request import Request, single_runs
from querybench.benchmark.assess.run import assess
from querybench.benchmark.assess.summary import Summaries, SweptSummaries
from querybench.benchmark.engine.spec import DEFAULT_ATTACK, RunSpec
from querybench.benchmark.engine.sweeps import values_of
from querybench.benchmark.loading.forms import ModelSource
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import describe_run, render_run, render_sweep
from querybench.models.data.sources import Data

Radius = float | str | None


def attack(
    model: ModelSource,
    data: Data,
    attack: AttackSource | Sequence[AttackSource] = DEFAULT_ATTACK,
    norm: str = "linf",
    eps: Radius | Sequence[Radius] = None,
    **options: Any,
) -> Summaries:
    """Attack `model`, write the records, adversarial images and pages to `out`, and return each attack's figures.

    The keywords are the fields of `RunSpec`. Raises GateError if the gate fails, and QuerybenchError for bad input.
    """
    spec = RunSpec.of("attack", options | {"attack": attack, "norm": norm, "eps": eps})
    store = RecordStore(spec.reports)
    if spec.dry_run:
        summaries = estimate(model, data, spec)
        store.notify(summaries.result)
        return summaries

    runs = single_runs(spec)
    done = []
    failed = []
    for run in runs:
        request = Request.of(run, data, store)
        data = request.dataset  # A generator can be read only once.
        done.append(assess(model, request))
        records = list(done[-1].records)
        if failure := why_it_fails(records, spec.fail_above, store.notify, gated=spec.fail_above is not None):
            failed.append((records, failure))
        report = render_run(store, records, spec.fail_above, failure)
        store.notify(f"wrote {report}, with the images in {store.reports / 'adversarial'}")

    records = [record for each in done for record in each.records]
    is_sweep = len(runs) > 1 or any(len(values_of(values)) > 1 for values in (spec.settings or {}).values())
    if is_sweep and failed:  # The report must not show a later run's pass.
        render_run(store, failed[0][0], spec.fail_above, failed[0][1])
    if is_sweep:
        store.notify(f"wrote {render_sweep(store, records)}")
    discard_if_all_finished(done)
    summaries = SweptSummaries(records) if is_sweep else Summaries(records, describe_run(records))
    if failed:
        raise GateError(failed[0][1], summaries)
    if summaries.partial:
        store.notify(PARTIAL)
    return summaries


def estimate(model: ModelSource, data: Data, spec: RunSpec) -> Summaries:
    """For a dry run."""
    (run,) = single_runs(spec)
    cost = dry_run(model, Request.of(run, data, RecordStore(spec.reports)))
    return Summaries([], str(cost), cost)
