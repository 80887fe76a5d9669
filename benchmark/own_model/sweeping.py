"""One command of `querybench attack`: a run for each seed and radius, and their pages."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from querybench.benchmark.engine.sweeps import values_of
from querybench.benchmark.own_model.assessing import assess
from querybench.benchmark.own_model.cost import dry_run
from querybench.benchmark.own_model.gate import why_it_fails
from querybench.benchmark.own_model.leftovers import discard_drafts
from querybench.benchmark.own_model.options import ModelSpec, Options, Radius
from querybench.benchmark.own_model.request import NO_RADIUS, Request, read_threat
from querybench.benchmark.own_model.summary import Summaries, SweptSummaries
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import describe_run, render_run, render_sweep
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data


def assess_all(
    model: ModelSpec,
    data: Data,
    eps: Radius | Sequence[Radius] = None,
    seeds: Iterable[int] | None = None,
    **keywords: Any,
) -> tuple[Summaries, str | None]:
    """The figures, and why they must not pass, if they must not."""
    options = Options.of(keywords)
    store, runs, limit = RecordStore(options.reports), _runs(options, eps, seeds), options.fail_above
    if options.dry_run:
        cost = dry_run(model, Request.read(data, runs[0], store))
        return Summaries([], str(cost), cost), None
    done, failed = [], []
    for run in runs:
        request = Request.read(data, run, store)
        data = request.offer  # A generator can be read only once.
        done.append(assessed := assess(model, request))
        if failure := why_it_fails(assessed.records, limit, store.notify, gated=limit is not None):
            failed.append((assessed.records, failure))
        report = render_run(store, assessed.records, limit, failure)
        store.notify(f"wrote {report}, with the images in {store.reports / 'adversarial'}")
    records = [record for assessed in done for record in assessed.records]
    swept = len(runs) > 1 or any(len(values_of(values)) > 1 for values in (options.settings or {}).values())
    if swept:
        if failed:  # The report must not show a later run's pass.
            failing, failure = failed[0]
            render_run(store, failing, limit, failure)
        store.notify(f"wrote {render_sweep(store, records)}")
    discard_drafts(store, done)
    return SweptSummaries(records) if swept else Summaries(records, describe_run(records)), failure


def _runs(options: Options, eps: Radius | Sequence[Radius], seeds: Iterable[int] | None) -> list[Options]:
    """Each radius with each seed. All are checked before the first is paid for."""
    if isinstance(eps, str) and re.fullmatch(r"\d+,\d+", eps.strip()):
        raise QuerybenchError(f"ε = {eps} may be one radius or two. Write one as in 0.03 or 8/255, and two as 2.0,4.0.")
    radii = values_of(eps.split(",") if isinstance(eps, str) else eps)
    chosen = [options.seed] if seeds is None else values_of(seeds)
    if not chosen or not all(isinstance(seed, Integral) for seed in chosen) or (seeds is not None and options.seed):
        raise QuerybenchError("Give either one seed, or seeds as a list of whole numbers.")
    distinct = {read_threat(replace(options, eps=radius)).epsilon: radius for radius in radii}
    if not distinct or (len(distinct) > 1 and math.inf in distinct):
        raise QuerybenchError(f"Give one radius or several, or else {NO_RADIUS} alone.")
    runs = [replace(options, eps=radius, seed=seed) for radius in distinct.values() for seed in dict.fromkeys(chosen)]
    if len(runs) > 1 and (options.max_calls or options.dry_run):
        raise QuerybenchError("--max-calls and --dry-run are for one seed and one radius. Run those one by one.")
    return runs
