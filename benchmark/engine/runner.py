"""The attack loop. Finished images leave the batch and waiting ones take their place."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from querybench.benchmark.engine.batching import Batching
from querybench.benchmark.engine.job import Job, wanted_classes
from querybench.benchmark.engine.lineup import Lineup
from querybench.benchmark.engine.verification import judge
from querybench.benchmark.engine.witness import Witness
from querybench.benchmark.records.format import Outcome, Stop
from querybench.methods.attack import Batch, State
from querybench.methods.oracle import Ledger, Oracle
from querybench.methods.randomness import Noise, Streams
from querybench.methods.targets.compiling import AGREEMENT
from querybench.methods.targets.precision import true_float32
from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.pictures import encode_row

# Raise this whenever a change to the loop, the oracle or verification alters a success or a count.
RUNNER_VERSION = 1
MAX_FREE_STEPS = 1_000  # in a row; an attack that never spends would never end
JUDGED_TOGETHER = 32  # claims; a pass for each would cost more than many an attack

# Gets a success with its adversarial image, exact and in 8 bits, and may add to the outcome.
OnSuccess = Callable[[Outcome, Tensor, Tensor], Outcome]


def run_attack(job: Job, on_success: OnSuccess | None = None) -> list[Outcome]:
    """`recording.py` does the same, and survives being stopped."""
    return Run(job, on_success).finish()


class Run:
    """Between two steps it can be saved, and then go on in another process or with another batch size."""

    def __init__(self, job: Job, on_success: OnSuccess | None = None, outcomes: Sequence[Outcome] = ()) -> None:
        has_starts = job.starts is not None or getattr(job.attack.traits, "starts_optional", False)
        job.attack.check_usable(job.threat, job.networks, has_starts=has_starts)
        self._job, self._on_success, self.outcomes = job, on_success, list(outcomes)
        self._ledger = Ledger.open(len(job.images), job.budget, job.counting, job.device)
        self._images, self._witness = job.images.to(job.device), Witness()
        self._starts = None if job.starts is None else job.starts.to(job.device)
        labels = self._images.labels
        wanted = wanted_classes(labels, job.classes) if job.wanted is None else job.wanted.to(job.device)
        self._classes = wanted if job.threat.targeted else labels
        self._claims: list[tuple[Outcome, int, Tensor]] = []  # with the row and the point
        self._attack, done = job.attack, {outcome.image for outcome in self.outcomes}
        waiting = [row for row, image in enumerate(job.images.ids.tolist()) if image not in done]
        self._lineup = Lineup(waiting, job.device)
        self._steps, self._free_steps = torch.zeros_like(self._classes), torch.zeros_like(self._classes)
        self._streams = {name: Streams(job.seed, name, job.images.ids, job.device) for name in ("attack", "target")}

    @property
    def finished(self) -> bool:
        return len(self.outcomes) == len(self._job.images)

    def finish(self) -> list[Outcome]:
        batching = self._job.batching
        with true_float32(self._job.device):
            while not self.finished:
                self.step(batching)
        return self.outcomes

    @torch.no_grad()
    def step(self, batching: Batching) -> None:
        self._pass_size = batching.pass_size
        self._lineup.fill(batching.at_once, self._start, self._in_phase)
        rows, ledger = self._lineup.rows, self._ledger
        spent_before = ledger.spent[rows]
        claimed = self._attack.step(self._batch(rows), self._lineup.state)
        self._steps[rows] += 1
        self._free_steps[rows] = free = (self._free_steps[rows] + 1) * (ledger.spent[rows] == spent_before)
        stopped, stuck = ledger.stopped[rows], free > MAX_FREE_STEPS
        # One question, because each makes the host wait for a GPU.
        if (claimed | stopped | stuck).any():
            if stuck.any():
                raise QuerybenchError(f"{self._attack.name} took {MAX_FREE_STEPS:,} steps without a query. Fix it.")
            self._retire(claimed & ~stopped, stopped)

    def saved(self) -> dict[str, Any]:
        """All but the outcomes, which this first brings up to date."""
        self._judge()
        return {
            "counts": [tensor.cpu() for tensor in self._counts()],
            "streams": {name: streams.states() for name, streams in self._streams.items()},
            "lineup": self._lineup.saved(),
            "witness": vars(self._witness),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for tensor, values in zip(self._counts(), saved["counts"], strict=True):
            tensor.copy_(values)
        for name, streams in self._streams.items():
            streams.restore(saved["streams"][name])
        self._lineup.restore(saved["lineup"])
        self._witness = Witness(**saved["witness"])

    def _counts(self) -> list[Tensor]:
        return [self._steps, self._free_steps, *filter(torch.is_tensor, vars(self._ledger).values())]

    def _in_phase(self) -> bool:
        period, rows = self._attack.period, self._lineup.rows
        return period == 1 or not len(rows) or int(self._steps[rows[0]]) % period == 0

    def _start(self, rows: Tensor) -> State:
        state: State = self._attack.start(self._batch(rows))
        return state

    def _clean(self, rows: Tensor) -> Tensor:
        return to_unit_range(self._images.pixels[rows])

    def _batch(self, rows: Tensor) -> Batch:
        # Indexing copies, so nothing that an attack does to its batch can reach what it is judged against.
        job, clean, traits = self._job, self._clean(rows), self._attack.traits
        starts = self._starts if job.threat.goal in traits.starts_adversarial else None
        return Batch(
            clean=clean,
            classes=self._classes[rows],
            origin=clean.clone() if starts is None else starts[rows],
            steps=self._steps[rows],
            threat=job.threat,
            oracle=Oracle(self._ask_witnessed, job.classes, self._ledger, rows, traits.access),
            noise=Noise(self._streams["attack"].of(rows), clean.shape[1:]),
            networks=job.networks,
        )

    def _ask_witnessed(self, points: Tensor, rows: Tensor) -> Tensor:
        logits, threat = (
            self._job.target.asking(self._streams["target"], self._pass_size)(points, rows),
            self._job.threat,
        )
        if len(fooled := threat.is_adversarial(logits.argmax(-1), self._classes[rows]).nonzero().flatten()):
            points, rows = points[fooled], rows[fooled]
            distances, calls = threat.distance(points, self._clean(rows)), self._ledger.calls[rows]
            self._witness.note(points, rows, distances, calls, randomised=self._job.target.randomised)
        return logits

    def _retire(self, claimed: Tensor, stopped: Tensor) -> None:
        job, rows, leaving = self._job, self._lineup.rows, claimed | stopped
        for outcome, row, point in self._outcomes(leaving.nonzero().flatten(), claimed):
            if outcome.stop:
                self.outcomes.append(outcome)
                self._witness.forget(row)
            else:
                self._claims.append((outcome, row, point))
        self._lineup.drop(leaving)
        # A randomised target must be asked while the image still has its generator.
        if len(self._claims) >= JUDGED_TOGETHER or job.target.randomised or not self._lineup:
            self._judge()
        for streams in self._streams.values():
            streams.forget(rows[leaving])

    @torch.no_grad()
    def _judge(self) -> None:
        if not self._claims:
            return
        job, (outcomes, claimants, points) = self._job, zip(*self._claims, strict=True)
        rows, results = torch.tensor(claimants, device=job.device), torch.stack(points)
        ask = (job.target.as_given or job.target).asking(self._streams["target"], self._pass_size)
        judgements = judge(
            lambda points: ask(points, rows.repeat(len(points) // len(rows))),
            job.target.logit_slack + (2 * AGREEMENT if job.target.as_given else 0),
            job.threat,
            results,
            self._clean(rows),
            self._classes[rows],
            self._witness.saw_fooling(results, rows) if job.target.randomised else None,
        )
        for outcome, row, result, judgement in zip(outcomes, claimants, results, judgements, strict=True):
            judged = outcome.model_copy(update=judgement.for_its_outcome)
            keep = self._on_success if judged.success else None
            self.outcomes.append(keep(judged, result, judgement.levels) if keep else judged)
            self._witness.forget(row)
        self._claims = []

    def _outcomes(self, positions: Tensor, claimed: Tensor) -> Iterator[tuple[Outcome, int, Tensor]]:
        """Each with its row and its last iterate. A claim is no success yet, and has no `stop`."""
        job, state, rows, ledger = self._job, self._lineup.state, self._lineup.rows[positions], self._ledger
        stops = ((ledger.spent < job.budget).long() + ledger.gave_up * 2)[rows].masked_fill(claimed[positions], -1)
        columns = self._images.ids, self._images.labels, self._classes, ledger.queries, ledger.calls, self._steps
        counts = torch.stack([positions, rows, stops, *(column[rows] for column in columns)], 1).tolist()
        points = state.current[positions]
        pairs = torch.stack([self._clean(rows), points.nan_to_num()], 1).cpu()
        reasons: tuple[Stop | None, ...] = "budget spent", "request too large", "gave up", "gave up", None
        for index, (position, row, stop, image, label, wanted, queries, calls, steps) in enumerate(counts):
            outcome = Outcome(
                image=image,
                label=label,
                wanted=wanted if job.threat.targeted else None,
                success=False,
                queries=queries,
                calls=calls,
                steps=steps,
                l2_change=float(pairs[index, 0].dist(pairs[index, 1])),
                picture=encode_row(pairs[index].numpy()) if row < job.pictured else None,
                trace=state.trace(position),
                stop=reasons[stop],
                stage=state.ended_in(position),
                closest=self._witness.curves.get(row),
            )
            yield outcome, row, points[index]
