"""The attack loop. Finished images leave the batch and waiting ones take their place."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from querybench.benchmark.engine.batching import Batching
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.lineup import Lineup
from querybench.benchmark.engine.referee import Referee
from querybench.benchmark.engine.results import OnSuccess, Results
from querybench.benchmark.engine.witness import Witness
from querybench.benchmark.records.format import Outcome
from querybench.methods.attack import Batch, State
from querybench.methods.oracle import Counts, Flags, Ledger, Oracle
from querybench.methods.randomness import Noise
from querybench.methods.targets.precision import true_float32
from querybench.models.errors import QuerybenchError

# Raise this whenever a change to the loop, the oracle or verification alters a success or a count of a cell.
RUNNER_VERSION = 1
MAX_FREE_STEPS = 1_000  # in a row; an attack that never spends would never end
JUDGED_TOGETHER = 32  # claims; a pass for each would cost more than many an attack


def run_attack(job: Job, on_success: OnSuccess | None = None) -> list[Outcome]:
    """`recording.py` does the same, and survives being stopped."""
    return Run(job, on_success).finish()


class Run:
    """Between two steps it can be saved, and then go on in another process or with another batch size."""

    def __init__(self, job: Job, on_success: OnSuccess | None = None, outcomes: Sequence[Outcome] = ()) -> None:
        job.attack.check_usable(job.threat, job.networks, has_starts=job.starts is not None)
        self._job, self._ledger = job, Ledger.open(len(job.images), job.budget, job.counting)
        self._answered = self._ledger  # as it stood before a step that the cap on calls may break off
        self._referee = Referee(job, self._ledger)
        self._results = Results(job, self._referee, outcomes, on_success)
        self._lineup = Lineup(self._results.unfinished(), job.device)
        starts = job.starts if job.threat.goal in job.attack.traits.starts_adversarial else None
        self._starts = None if starts is None else starts.to(job.device)
        self._steps, self._free_steps = np.zeros((2, len(job.images)), np.int64)
        self._noise = job.streams("attack")
        self._seated: tuple[Tensor, Counts, Batch] | None = None  # the last rows, on both sides, and their batch

    @property
    def outcomes(self) -> list[Outcome]:
        return self._results.outcomes

    @property
    def finished(self) -> bool:
        return len(self.outcomes) == len(self._steps)

    def finish(self) -> list[Outcome]:
        batching = self._job.batching
        with true_float32(self._job.device):
            while not self.finished:
                self.step(batching)
        return self.outcomes

    def step(self, batching: Batching) -> None:
        """After a CapReachedError, only `cut_short` is of any use."""
        meter, results, self._referee.pass_size = self._job.target.meter, self._results, batching.pass_size
        if meter.cap is None:
            leaving = self._advance(batching)
        else:
            self._answered, claims = deepcopy(self._ledger), len(results.claims)
            with meter.reserving(results.rules.calls * (claims + min(batching.at_once, len(self._lineup)))):
                leaving = self._advance(batching)
        if leaving.any():
            self._retire(torch.from_numpy(leaving).to(self._job.device))

    def judge(self) -> None:
        """Bring the outcomes up to date."""
        self._results.judge()

    def cut_short(self) -> list[Outcome]:
        """An outcome for every image, of which the unfinished ones say nothing of the target."""
        self.judge()
        rows, outcome = self._results.unfinished(), self._results.outcome
        return self.outcomes + [outcome(row, self._answered, self._steps, "cap reached") for row in rows]

    def saved(self) -> dict[str, Any]:
        """All but the outcomes, which this first brings up to date."""
        self.judge()
        return {
            "counts": [torch.tensor(counts) for counts in self._counts()],
            "streams": [streams.states() for streams in (self._noise, self._referee.streams)],
            "lineup": self._lineup.saved(),
            "witness": vars(self._referee.witness),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """If the attack's state has changed its form since, the unfinished images start again."""
        if not self._lineup.restore(saved["lineup"]):
            return
        for counts, values in zip(self._counts(), saved["counts"], strict=True):
            counts[:] = values.numpy()
        for streams, states in zip((self._noise, self._referee.streams), saved["streams"], strict=True):
            streams.restore(states)
        self._referee.witness = Witness(**saved["witness"])

    def _counts(self) -> list[Counts | Flags]:
        ledger = self._ledger
        return [self._steps, self._free_steps, ledger.queries, ledger.calls, ledger.stopped, ledger.gave_up]

    @torch.no_grad()
    def _advance(self, batching: Batching) -> Flags:
        """One step of the attack. Returns which images of the lineup are claimed or stopped."""
        attack, lineup, ledger = self._job.attack, self._lineup, self._ledger
        lineup.fill(batching.at_once, self._start, self._in_phase)
        rows, batch = self._batch(lineup.rows)
        spent_before = ledger.spent[rows]
        claimed = self._referee.upholds(attack.step(batch, lineup.state), lineup.state.current, lineup.rows)
        self._steps[rows] += 1
        self._free_steps[rows] = free = (self._free_steps[rows] + 1) * (ledger.spent[rows] == spent_before)
        if free.max() > MAX_FREE_STEPS:
            raise QuerybenchError(f"{attack.name} took {MAX_FREE_STEPS:,} steps without a query. Fix it.")
        leaving: Flags = claimed.cpu().numpy() | ledger.stopped[rows]
        return leaving

    def _in_phase(self) -> bool:
        period, rows = self._job.attack.period, self._lineup.rows
        return period == 1 or not len(rows) or bool(self._steps[int(rows[0])] % period == 0)

    def _start(self, rows: Tensor) -> State:
        state: State = self._job.attack.start(self._batch(rows)[1])
        return state

    def _batch(self, rows: Tensor) -> tuple[Counts, Batch]:
        if not self._seated or self._seated[0] is not rows:
            self._seated = rows, rows.cpu().numpy(), self._seat(rows)
        _, on_host, batch = self._seated
        steps = torch.from_numpy(self._steps[on_host]).to(self._job.device)
        # Copies, so that nothing that an attack does to its batch outlasts the step.
        clean, classes, origin = batch.clean.clone(), batch.classes.clone(), batch.origin.clone()
        return on_host, replace(batch, clean=clean, classes=classes, origin=origin, steps=steps)

    def _seat(self, rows: Tensor) -> Batch:
        job, clean = self._job, self._referee.clean(rows)
        return Batch(
            clean=clean,
            classes=self._referee.classes[rows],
            origin=clean if self._starts is None else self._starts[rows],
            steps=torch.zeros_like(rows),
            threat=job.threat,
            oracle=Oracle(self._referee.ask, job.classes, self._ledger, rows, job.attack.traits.access),
            noise=Noise(self._noise.of(rows), clean.shape[1:]),
            networks=job.networks,
        )

    def _retire(self, leaving: Tensor) -> None:
        positions = leaving.nonzero().flatten()
        rows = self._lineup.rows[positions]
        with torch.no_grad():
            self._results.take(self._lineup.state, positions, rows, self._ledger, self._steps)
            self._lineup.drop(leaving)
        # A randomised target must be asked while the image still has its generator.
        if len(self._results.claims) >= JUDGED_TOGETHER or self._job.target.randomised or not self._lineup:
            self.judge()
        self._noise.forget(rows)
        self._referee.streams.forget(rows)
