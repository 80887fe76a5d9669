"""Runs a plan into its record. It may be stopped at any moment, and goes on without paying for an answer again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from querybench.benchmark.engine.audits import audit
from querybench.benchmark.engine.batching import Batching
from querybench.benchmark.engine.canaries import CANARIES, BreakdownError, Canaries
from querybench.benchmark.engine.devices import describe_environment
from querybench.benchmark.engine.growing import largest_beginning
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.engine.progress import Progress, Tally
from querybench.benchmark.engine.results import OnSuccess
from querybench.benchmark.engine.runner import Run
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import Draft
from querybench.methods.targets.journal import Journal, StaleAnswersError, journalled
from querybench.methods.targets.meter import CapReachedError, booked
from querybench.methods.targets.precision import true_float32
from querybench.models.errors import QuerybenchError
from querybench.models.hardware import is_out_of_memory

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
    """Until the draft is discarded, doing this again costs no call. At the cap on calls, the record is partial."""
    job, account, canaries = plan.job, draft.folder / "calls", plan.canaries
    agree = canaries.agree if canaries else None
    with (
        true_float32(job.device),
        job.target.meter.booking(account),
        journalled(job.target, draft.folder / "answers", job.classes, job.device, agree) as journal,
    ):
        # The canaries vouch for no larger pass than their own, in which mixed-up replies would verify any claim.
        watched = replace(job, target=journal, verified_at_once=CANARIES if canaries else None)
        recorder = Recorder(watched, journal, canaries, on_progress, on_success)
        tally = recorder.attack(partial(Progress.of, draft, smaller))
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


def wait_after_save(began: float) -> float:
    return max(SAVE_SECONDS, (time.perf_counter() - began) / SAVE_SHARE)


@dataclass
class Recorder:
    """Saves a run as it goes. With canaries, it saves only what the model said before it last passed their check."""

    job: Job
    journal: Journal
    canaries: Canaries | None
    on_progress: OnProgress
    on_success: OnSuccess | None

    def attack(self, load: Callable[[], Progress]) -> Tally:
        """If the device runs out of memory, the run goes on from its last save in batches of half the size."""
        batching = usual = self.job.batching
        while True:
            progress = load()
            if batching != usual:
                progress.tally.at_once = None
            try:
                return self._go_on(progress, batching)
            except StaleAnswersError:
                continue
            except BreakdownError:
                self.journal.clear()
                raise
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if batching == batching.halved():
                    raise QuerybenchError(
                        "The device ran out of memory with a single image. Stop other work on it, use a larger one, "
                        "or use an attack that sends fewer probes at once, such as square."
                    ) from error
            batching = batching.halved()
            self.journal.rewind()

    def _go_on(self, progress: Progress, batching: Batching) -> Tally:
        job, tally = self.job, progress.tally
        self._since, self._wait = time.perf_counter(), SAVE_SECONDS
        if self.canaries:
            self.canaries.pass_size = batching.pass_size
        run = Run(job, self.on_success, tally.outcomes)
        if progress.in_flight:
            run.restore(progress.in_flight)
            progress.in_flight = {}  # It can be many gigabytes, which the run frees as it moves them to the device.
            if run.finished:
                return tally
        environment = describe_environment(job.device, batching.at_once, job.target.runtime)
        tally.environments += [] if environment in tally.environments else [environment]
        try:
            with job.target.meter.reserving(CANARIES if self.canaries else 0):
                while not run.finished:
                    self._step(run, progress, batching)
        except CapReachedError:  # Nothing is saved: the journal leads a later try to this very point.
            tally.outcomes, tally.seconds = run.cut_short(), tally.seconds + time.perf_counter() - self._since
            self._check(run)
        else:
            self._save(run, progress, batching)
        return tally

    def _step(self, run: Run, progress: Progress, batching: Batching) -> None:
        self.on_progress(len(run.outcomes))
        if self.journal.replaying:  # Rounding depends on the batch, and only the very same points are in the journal.
            run.step(replace(batching, at_once=progress.tally.at_once or batching.at_once))
            return
        if due := self.canaries and self.canaries.due:
            self._check(run)
        is_time = (due or not self.canaries) and time.perf_counter() - self._since > self._wait
        if is_time or progress.tally.at_once != batching.at_once:
            self._save(run, progress, batching)
        run.step(batching)

    def _check(self, run: Run) -> None:
        if self.canaries:
            run.judge()
            self.canaries.check()

    def _save(self, run: Run, progress: Progress, batching: Batching) -> None:
        self._check(run)
        tally, began, progress.in_flight = progress.tally, time.perf_counter(), run.saved()
        tally.outcomes, tally.at_once = run.outcomes, batching.at_once
        tally.seconds += began - self._since
        progress.save()
        progress.in_flight = {}
        self.journal.clear()
        self._since, self._wait = began, wait_after_save(began)
