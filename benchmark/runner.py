"""The attack loop. Finished images leave the batch and waiting ones take their place."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from querybench.benchmark.devices import BATCH_SIZES, explaining_memory
from querybench.benchmark.records import Outcome
from querybench.benchmark.verification import Judgement, WitnessedTarget, judge
from querybench.methods.attack import Attack, Batch, State
from querybench.methods.oracle import Ledger, Oracle
from querybench.methods.precision import true_float32
from querybench.methods.randomness import Noise, Streams
from querybench.methods.target import Target
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import Counting
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.pictures import encode_row

# Raise this whenever a change to the loop, the oracle or verification alters outcomes.
RUNNER_VERSION = 1
MAX_FREE_STEPS = 1_000  # in a row; an attack that never spends would never end


def wanted_classes(labels: Tensor, classes: int) -> Tensor:
    return (labels + 1) % classes


@dataclass(frozen=True, kw_only=True)
class Job:
    attack: Attack[Any]
    threat: Threat
    classifier: Callable[..., Tensor]  # pixels in [0, 1] to logits, on `device`; `Target` tells how to be randomised
    classes: int
    images: Images  # none of which meets the goal already
    budget: int
    counting: Counting = "strict"
    seed: int = 0
    networks: Mapping[str, nn.Module] = field(default_factory=dict)
    starts: Tensor | None = None  # one for each image, if the attack starts adversarial
    wanted: Tensor | None = None  # a class for each image, if targeted; by default the one after its own
    pictured: int = 0  # how many of the first images get a picture in their outcome
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)
    batch_size: int | None = None

    @property
    def forward_batch(self) -> int:
        return self.batch_size or BATCH_SIZES[self.device.type]

    @property
    def places(self) -> int:
        """How many images are attacked at once."""
        return min(self.forward_batch, self.attack.capacity(self.networks))


def run_attack(
    job: Job, *, skip: Collection[int] = (), on_finished: Callable[[list[Outcome]], None] | None = None
) -> list[Outcome]:
    """Attack every image whose id is not in `skip`. Outcomes are reported, and returned, in the order they finish."""
    job.attack.check_usable(job.threat, job.networks, has_starts=job.starts is not None)
    waiting = [row for row, image in enumerate(job.images.ids.tolist()) if image not in skip]
    outcomes: list[Outcome] = []
    with torch.no_grad(), true_float32(job.device), explaining_memory():
        loop = _Loop(job, waiting)
        while loop.refill():
            finished = loop.step()
            outcomes += finished
            if finished and on_finished:
                on_finished(finished)
    return outcomes


class _Loop:
    """A row is a position in the job's images. `_rows` lists those in the batch, in the order of `_state`."""

    _state: State

    def __init__(self, job: Job, waiting: list[int]) -> None:
        self._job = job
        self._places = job.places
        self._ledger = Ledger.open(len(job.images), job.budget, job.counting, job.device)
        self._clean = to_unit_range(job.images.pixels.to(job.device))
        starts_adversarial = job.threat.goal in job.attack.traits.starts_adversarial
        self._origins = job.starts.to(job.device) if starts_adversarial and job.starts is not None else self._clean
        labels = job.images.labels.to(job.device)
        wanted = wanted_classes(labels, job.classes) if job.wanted is None else job.wanted.to(job.device)
        self._classes = wanted if job.threat.targeted else labels
        self._steps, self._free_steps = torch.zeros_like(labels), torch.zeros_like(labels)
        self._streams = Streams(job.seed, "attack", job.images.ids, job.device)
        self._target = Target(job.classifier, job.forward_batch)
        if self._target.randomised:
            streams = Streams(job.seed, "target", job.images.ids, job.device)
            self._target = WitnessedTarget(job.classifier, job.forward_batch, streams, job.threat, self._classes)
        self._waiting = torch.tensor(waiting, dtype=torch.long, device=job.device)
        self._rows = self._waiting[:0]

    def refill(self) -> bool:
        """Start waiting images in the free places, and say whether any image is left to attack."""
        room = self._places - len(self._rows)
        joining, self._waiting = self._waiting[:room], self._waiting[room:]
        if len(joining):
            state = self._job.attack.start(self._batch(joining))
            self._state = self._state.join(state) if len(self._rows) else state
            self._rows = torch.cat([self._rows, joining])
        return len(self._rows) > 0

    def step(self) -> list[Outcome]:
        rows = self._rows
        spent_before = self._ledger.spent[rows]
        claimed = self._job.attack.step(self._batch(rows), self._state)
        self._steps[rows] += 1
        self._free_steps[rows] = (self._free_steps[rows] + 1) * (self._ledger.spent[rows] == spent_before)
        if (self._free_steps[rows] > MAX_FREE_STEPS).any():
            raise QuerybenchError(f"{self._job.attack.name} took {MAX_FREE_STEPS:,} steps without a query. Fix it.")

        exhausted = self._ledger.exhausted[rows]
        claimed = claimed & ~exhausted
        staying = ~(claimed | exhausted)
        if staying.all():
            return []
        outcomes = [self._outcome(row, None) for row in rows[exhausted].tolist()]
        if claimed.any():
            judged = rows[claimed]
            results, clean = self._state.current[claimed], self._clean[judged]
            judgements = judge(self._target, self._job.threat, results, clean, self._classes[judged], judged)
            outcomes += map(self._outcome, judged.tolist(), judgements)
        if isinstance(self._target, WitnessedTarget):
            self._target.forget(rows[~staying])
        self._rows, self._state = rows[staying], self._state.select(staying)
        return outcomes

    def _batch(self, rows: Tensor) -> Batch:
        # Indexing copies, so nothing that an attack does to its batch can reach what it is judged against.
        job = self._job
        return Batch(
            clean=self._clean[rows],
            classes=self._classes[rows],
            origin=self._origins[rows],
            steps=self._steps[rows],
            threat=job.threat,
            oracle=Oracle(self._target, job.classes, self._ledger, rows, job.attack.traits.access),
            noise=Noise(self._streams.of(rows), self._clean.shape[1:]),
            networks=job.networks,
        )

    def _outcome(self, row: int, judgement: Judgement | None) -> Outcome:
        place = int((self._rows == row).nonzero())
        accepted = judgement if judgement and judgement.rejection is None else None
        pair = torch.stack([self._clean[row], self._state.current[place].nan_to_num()])
        return Outcome(
            image=int(self._job.images.ids[row]),
            label=int(self._job.images.labels[row]),
            wanted=int(self._classes[row]) if self._job.threat.targeted else None,
            success=accepted is not None,
            queries=int(self._ledger.queries[row]),
            calls=int(self._ledger.calls[row]),
            steps=int(self._steps[row]),
            verification_calls=judgement.calls if judgement else 0,
            distance=accepted.distance if accepted else None,
            survives_8_bits=accepted.survives_8_bits if accepted else None,
            holds=accepted.holds if accepted else None,
            l2_change=float(pair[0].dist(pair[1])),
            picture=encode_row(pair.cpu().numpy()) if row < self._job.pictured else None,
            trace=self._state.trace(place),
            rejection=judgement.rejection if judgement else None,
        )
