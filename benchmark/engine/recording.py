"""Runs a plan into its record, leaving out the images that an earlier run finished."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from querybench.benchmark.engine.audits import audit
from querybench.benchmark.engine.batching import Batching
from querybench.benchmark.engine.devices import describe_environment
from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.engine.runner import Keeper, run_attack
from querybench.benchmark.records.format import Outcome, Record
from querybench.benchmark.records.store import Draft


def complete(plan: Plan, draft: Draft, advance: Callable[[int], object]) -> Record:
    """`advance` is told how many more images are finished."""
    record_parts(plan, draft, advance)
    record = draft.joined(plan.job.images.ids.tolist())
    record = record.model_copy(update={"audit": audit(plan.job, record.outcomes) if plan.audited else None})
    draft.finish(record)
    return record


def record_parts(plan: Plan, draft: Draft, advance: Callable[[int], object], keep: Keeper | None = None) -> None:
    done = {outcome.image for outcome in draft.outcomes()}
    environment = describe_environment(plan.job.device, plan.job.batching.places)
    since = time.perf_counter()

    def add(outcomes: list[Outcome]) -> None:
        nonlocal since
        seconds = time.perf_counter() - since
        since += seconds
        draft.add(
            Record(
                experiment=plan.experiment,
                environments=[environment],
                finished_at=datetime.now(UTC),
                seconds=seconds,
                screening_calls=plan.screening_calls,
                outcomes=outcomes,
            )
        )
        advance(len(outcomes))

    def note(batching: Batching) -> None:
        nonlocal environment
        environment = describe_environment(plan.job.device, batching.places)

    run_attack(plan.job, skip=done, on_finished=add, keep=keep, on_halved=note)
