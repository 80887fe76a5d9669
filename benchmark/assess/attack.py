"""`attack`: what `querybench attack` does, as a function. `docs/own-model.md` describes both."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from querybench.benchmark.assess.attack_list import AttackSource
from querybench.benchmark.assess.cost import dry_run
from querybench.benchmark.assess.drafts import discard_if_all_finished
from querybench.benchmark.assess.gate import PARTIAL, GateError, why_it_fails
from querybench.benchmark.assess.request import Request, single_runs
from querybench.benchmark.assess.run import assess
from querybench.benchmark.assess.summary import Gate, Summaries, SweptSummaries
from querybench.benchmark.engine.spec import DEFAULT_ATTACK, RunSpec
from querybench.benchmark.engine.sweeps import values_of
from querybench.benchmark.loading.forms import ModelSource
from querybench.benchmark.records.format import Record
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
        estimated = estimate(model, data, spec)
        store.notify(estimated.result)
        return estimated

    runs = single_runs(spec)
    done = []
    by_radius: dict[float | None, list[Record]] = defaultdict(list)  # Several seeds give one worst case.
    failures = {}
    for run in runs:
        request = Request.of(run, data, store)
        data = request.dataset  # A generator can be read only once.
        done.append(assess(model, request))
        radius = done[-1].records[0].experiment.epsilon
        by_radius[radius] += done[-1].records
        failures[radius] = why_it_fails(by_radius[radius], spec.thresholds, store.notify, gated=spec.thresholds.is_gate)
        report = render_run(store, by_radius[radius], spec.thresholds, failures[radius])
        store.notify(f"wrote {report}, with the images in {store.reports / 'adversarial'}")

    # The report must not show a later radius's pass.
    shown = next((each for each in failures if failures[each]), max(failures, key=lambda each: each or 0))
    failure = failures[shown]
    records = [record for each in done for record in each.records]
    if len(runs) > 1 or any(len(values_of(values)) > 1 for values in (spec.settings or {}).values()):
        store.notify(f"wrote {render_sweep(store, records)}")
        render_run(store, by_radius[shown], spec.thresholds, failure)
        summaries: Summaries = SweptSummaries(records, Gate(spec.thresholds, failure))
    else:
        summaries = Summaries(records, describe_run(records), Gate(spec.thresholds, failure))
    discard_if_all_finished(done)
    if failure:
        raise GateError(failure, summaries)
    if summaries.partial:
        store.notify(PARTIAL)
    return summaries


def estimate(model: ModelSource, data: Data, spec: RunSpec) -> Summaries:
    """For a dry run."""
    (run,) = single_runs(spec)
    cost = dry_run(model, Request.of(run, data, RecordStore(spec.reports)))
    return Summaries([], str(cost), cost=cost)
