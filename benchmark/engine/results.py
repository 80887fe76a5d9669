"""Turns the images that leave a run into outcomes. A claim waits for others, and becomes one once it is judged."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.referee import Referee
from querybench.benchmark.engine.verification import Rules, judge
from querybench.benchmark.records.format import Outcome, Stop
from querybench.methods.attack import State
from querybench.methods.oracle import Counts, Ledger
from querybench.methods.targets.compiling import AGREEMENT
from querybench.models.pictures import encode_row

# Gets a success with its adversarial image, exact and as it is best kept, and may add to the outcome.
OnSuccess = Callable[[Outcome, Tensor, Tensor], Outcome]


class Results:
    def __init__(self, job: Job, referee: Referee, outcomes: Sequence[Outcome], on_success: OnSuccess | None) -> None:
        self._job, self._referee, self._on_success = job, referee, on_success
        self.outcomes = list(outcomes)
        self.claims: list[tuple[Outcome, int, Tensor]] = []  # with the row and the point
        self.rules = Rules.of(job.target, sound=job.sound)
        self._images = list(zip(job.images.ids.tolist(), job.images.labels.tolist(), strict=True))
        self._wanted = referee.classes.tolist() if job.threat.targeted else [None] * len(job.images)

    def unfinished(self) -> list[int]:
        done = {outcome.image for outcome in self.outcomes}
        return [row for row, (image, _) in enumerate(self._images) if image not in done]

    def outcome(self, row: int, ledger: Ledger, steps: Counts, stop: Stop | None) -> Outcome:
        image, label = self._images[row]
        return Outcome(
            image=image,
            label=label,
            wanted=self._wanted[row],
            success=False,
            queries=ledger.queries[row],
            calls=ledger.calls[row],
            steps=steps[row],
            stop=stop,
            closest=self._referee.witness.curves.get(row),
        )

    def take(self, state: State, positions: Tensor, rows: Tensor, ledger: Ledger, steps: Counts) -> None:
        """The images at some `positions` of `state`. Those that the ledger has not stopped are claims."""
        points = self._referee.as_sent(state.current[positions], rows)
        pairs = torch.stack([self._referee.clean(rows), points.nan_to_num()], 1).cpu()
        for position, row, point, pair in zip(positions.tolist(), rows.tolist(), points, pairs, strict=True):
            seen = {
                "l2_change": float(pair[0].dist(pair[1])),
                "picture": encode_row(pair.numpy()) if row < self._job.pictured else None,
                "trace": state.trace(position),
                "stage": state.ended_in(position),
            }
            outcome = self.outcome(row, ledger, steps, _stop(ledger, row)).model_copy(update=seen)
            if outcome.stop:
                self.outcomes.append(outcome)
                self._referee.witness.forget(row)
            else:
                self.claims.append((outcome, row, point))

    @torch.no_grad()
    def judge(self) -> None:
        if not self.claims:
            return
        job, referee, (outcomes, claimants, points) = self._job, self._referee, zip(*self.claims, strict=True)
        rows, claimed = torch.tensor(claimants, device=job.device), torch.stack(points)
        size = min(filter(None, (referee.pass_size, job.verified_at_once)), default=None)
        ask = (job.target.as_given or job.target).asking(referee.streams, size)
        judgements = judge(
            lambda points: ask(points, rows.repeat(len(points) // len(rows))),
            job.target.logit_slack + (2 * AGREEMENT if job.target.as_given else 0),
            job.threat,
            claimed,
            referee.clean(rows),
            referee.classes[rows],
            self.rules,
            referee.witness.shares(claimed, rows),
        )
        for outcome, row, point, judgement in zip(outcomes, claimants, claimed, judgements, strict=True):
            judged = outcome.model_copy(update=judgement.for_its_outcome)
            keep = self._on_success if judged.success else None
            self.outcomes.append(keep(judged, point, judgement.image) if keep else judged)
            referee.witness.forget(row)
        self.claims = []


def _stop(ledger: Ledger, row: int) -> Stop | None:
    if ledger.gave_up[row]:
        return "gave up"
    if not ledger.stopped[row]:
        return None
    return "request too large" if ledger.spent[row] < ledger.budget else "budget spent"
