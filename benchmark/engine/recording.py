"""Runs a plan into its record. It may be stopped at any moment, and goes on without paying for an answer again."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from querybench.benchmark.engine.audits import audit
from querybench.benchmark.engine.batching import Batching
from querybench.benchmark.engine.devices import describe_environment, is_out_of_memory
from querybench.benchmark.engine.growing import largest_beginning
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.engine.progress import Progress, Tally
from querybench.benchmark.engine.runner import OnSuccess, Run
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import Draft
from querybench.methods.targets.journal import Journal, journalled
from querybench.methods.targets.meter import booked
from querybench.methods.targets.precision import true_float32
from querybench.models.errors import QuerybenchError

SAVE_SECONDS = 2.0  # between two saves, at least
SAVE_SHARE = 0.02  # of the time, at most

# Is told how many images are finished.
OnProgress = Callable[[int], object]


def complete(plan: Plan, draft: Draft, on_progress: OnProgress = lambda _: None) -> Record:
    """The stored record, which is made first if there is none."""
    if not (record := draft.finished()):
        draft.store.write(record := make_record(plan, draft, on_progress, smaller=largest_beginning(plan, draft.store)))
    draft.discard()
    return record


def make_record(
    plan: Plan,
    draft: Draft,
    on_progress: OnProgress,
    on_success: OnSuccess | None = None,
    smaller: Record | None = None,
) -> Record:
    """Until the draft is discarded, doing this again costs no call."""
    job, account = plan.job, draft.folder / "calls"
    with (
        true_float32(job.device),
        job.target.meter.booking(account),
        journalled(job.target, draft.folder / "answers", job.classes, job.device) as journal,
    ):
        tally = _within_memory(
            replace(job, target=journal), journal, partial(Progress.of, draft, smaller), on_progress, on_success
        )
    outcomes = {outcome.image: outcome for outcome in tally.outcomes}
    return Record(
        experiment=plan.experiment,
        environments=tally.environments,
        finished_at=datetime.now(UTC),
        seconds=round(tally.seconds, 3),
        screening_calls=plan.screening_calls,
        outcomes=[outcomes[image] for image in job.images.ids.tolist()],
        audit=audit(replace(job, target=job.target.as_given or job.target), tally.outcomes) if plan.audited else None,
        grown_from=tally.grown_from,
        total_calls=plan.calls_before + tally.unbooked_calls + booked(account),
    )


def _within_memory(
    job: Job, journal: Journal, load: Callable[[], Progress], on_progress: OnProgress, on_success: OnSuccess | None
) -> Tally:
    """If the device runs out of memory, the run goes on from its last save in batches of half the size."""
    batching = usual = job.batching
    while True:
        progress = load()
        if batching != usual:
            progress.tally.at_once = None
        try:
            return _attack(job, journal, batching, progress, on_progress, on_success)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if batching == batching.halved():
                raise QuerybenchError(
                    "The device ran out of memory with a single image. Stop other work on it, use a larger one, or "
                    "use an attack that sends fewer probes at once, such as square."
                ) from error
        batching = batching.halved()
        journal.rewind()


def _attack(
    job: Job,
    journal: Journal,
    batching: Batching,
    progress: Progress,
    on_progress: OnProgress,
    on_success: OnSuccess | None,
) -> Tally:
    tally, since, wait = progress.tally, time.perf_counter(), SAVE_SECONDS
    try:
        run = Run(job, on_success, tally.outcomes)
        run.restore(progress.in_flight)
    except (KeyError, TypeError):  # None are in flight, or another release saved them.
        run = Run(job, on_success, tally.outcomes)
    if run.finished and progress.in_flight:
        return tally
    if (
        environment := describe_environment(job.device, batching.at_once, job.target.runtime)
    ) not in tally.environments:
        tally.environments.append(environment)

    def save() -> None:
        nonlocal since, wait
        began, progress.in_flight = time.perf_counter(), run.saved()
        tally.outcomes, tally.seconds, tally.at_once = run.outcomes, tally.seconds + began - since, batching.at_once
        progress.save()
        progress.in_flight = {}
        journal.clear()
        since, wait = began, max(SAVE_SECONDS, (time.perf_counter() - began) / SAVE_SHARE)

    while not run.finished:
        on_progress(len(run.outcomes))
        if journal.replaying:  # Rounding depends on the batch, and only the very same points are in the journal.
            run.step(replace(batching, at_once=tally.at_once or batching.at_once))
            continue
        if tally.at_once != batching.at_once or time.perf_counter() - since > wait:
            save()
        run.step(batching)
    save()
    return tally
