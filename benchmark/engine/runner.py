"""The attack loop. Finished images leave the batch and waiting ones take their place."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from querybench.benchmark.engine.batching import Batching, pass_size, places
from querybench.benchmark.engine.verification import Judgement, WitnessedTarget, judge
from querybench.benchmark.records.format import Outcome
from querybench.methods.attack import Attack, Batch, State
from querybench.methods.oracle import Ledger, Oracle
from querybench.methods.randomness import Noise, Streams
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import Counting
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.pictures import encode_row

# Raise this whenever a change to the loop, the oracle or verification alters outcomes.
RUNNER_VERSION = 1
MAX_FREE_STEPS = 1_000  # in a row; an attack that never spends would never end

# Gets the outcomes of claimed successes with their clean and adversarial images, and may add to the outcomes.
Keeper = Callable[[list[Outcome], Tensor, Tensor], list[Outcome]]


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
    batch_size: int | None = None  # images attacked at once, and in one pass; by default chosen for the device

    @property
    def batching(self) -> Batching:
        shape = self.images.pixels.shape[1:]
        wanted = self.batch_size or places(self.device, shape, self.attack.probes)
        return Batching(
            places=min(wanted, self.attack.capacity(self.networks)),
            pass_size=self.batch_size or pass_size(self.device, shape),
        )


def run_attack(
    job: Job,
    *,
    skip: Collection[int] = (),
    on_finished: Callable[[list[Outcome]], None] | None = None,
    keep: Keeper | None = None,
    on_halved: Callable[[Batching], None] | None = None,
) -> list[Outcome]:
    """Attack every image whose id is not in `skip`. Outcomes are reported, and returned, in the order they finish.

    If the GPU runs out of memory, the unfinished images start again in batches of half the size.
    """
    job.attack.check_usable(job.threat, job.networks, has_starts=job.starts is not None)
    outcomes: list[Outcome] = []
    batching = job.batching
    with torch.no_grad(), true_float32(job.device):
        while True:
            done = {*skip, *(outcome.image for outcome in outcomes)}
            waiting = [row for row, image in enumerate(job.images.ids.tolist()) if image not in done]
            try:
                for finished in _Loop(job, batching, waiting, keep).run():
                    outcomes += finished
                    if on_finished:
                        on_finished(finished)
                return outcomes
            except torch.OutOfMemoryError as error:
                if batching == batching.halved():
                    raise QuerybenchError(
                        "The GPU ran out of memory with a single image. Stop other work on it, or use a larger one."
                    ) from error
                batching = batching.halved()
                if on_halved:
                    on_halved(batching)


class _Loop:
    """A row is a position in the job's images. `_rows` lists those in the batch, in the order of `_state`."""

    _state: State

    def __init__(self, job: Job, batching: Batching, waiting: list[int], keep: Keeper | None) -> None:
        self._job, self._places, self._keep = job, batching.places, keep
        self._ledger = Ledger.open(len(job.images), job.budget, job.counting, job.device)
        self._images = job.images.to(job.device)
        starts_adversarial = job.threat.goal in job.attack.traits.starts_adversarial
        self._starts = job.starts.to(job.device) if starts_adversarial and job.starts is not None else None
        labels = self._images.labels
        wanted = wanted_classes(labels, job.classes) if job.wanted is None else job.wanted.to(job.device)
        self._classes = wanted if job.threat.targeted else labels
        self._steps, self._free_steps = torch.zeros_like(labels), torch.zeros_like(labels)
        self._streams = Streams(job.seed, "attack", job.images.ids, job.device)
        self._target = Target(job.classifier, batching.pass_size)
        if self._target.randomised:
            streams = Streams(job.seed, "target", job.images.ids, job.device)
            self._target = WitnessedTarget(job.classifier, batching.pass_size, streams, job.threat, self._classes)
        self._waiting = torch.tensor(waiting, dtype=torch.long, device=job.device)
        self._rows = self._waiting[:0]
        self._generators: list[torch.Generator] = []

    def run(self) -> Iterator[list[Outcome]]:
        while len(self._rows) or len(self._waiting):
            self._refill()
            while (claimed := self._step()) is None:
                pass
            yield self._retire(claimed)

    def _refill(self) -> None:
        room = self._places - len(self._rows)
        joining, self._waiting = self._waiting[:room], self._waiting[room:]
        if len(joining):
            state = self._job.attack.start(self._batch(joining, self._streams.of(joining)))
            self._state = self._state.join(state) if len(self._rows) else state
            self._rows = torch.cat([self._rows, joining])
        self._generators = self._streams.of(self._rows)

    def _step(self) -> Tensor | None:
        """The claims of success, or None if no image has finished."""
        rows = self._rows
        spent_before = self._ledger.spent[rows]
        claimed = self._job.attack.step(self._batch(rows, self._generators), self._state)
        self._steps[rows] += 1
        self._free_steps[rows] = free = (self._free_steps[rows] + 1) * (self._ledger.spent[rows] == spent_before)
        exhausted, stuck = self._ledger.exhausted[rows], free > MAX_FREE_STEPS
        # One question, because each makes the host wait for a GPU.
        if not (claimed | exhausted | stuck).any():
            return None
        if stuck.any():
            raise QuerybenchError(f"{self._job.attack.name} took {MAX_FREE_STEPS:,} steps without a query. Fix it.")
        return claimed & ~exhausted

    def _retire(self, claimed: Tensor) -> list[Outcome]:
        exhausted = self._ledger.exhausted[self._rows]
        outcomes = self._outcomes(exhausted, None)
        if len(judged := self._rows[claimed]):
            results, clean = self._state.current[claimed], self._clean(judged)
            judgements = judge(self._target, self._job.threat, results, clean, self._classes[judged], judged)
            successes = self._outcomes(claimed, judgements)
            outcomes += self._keep(successes, clean, results) if self._keep else successes
        leaving = claimed | exhausted
        self._streams.forget(self._rows[leaving])
        if isinstance(self._target, WitnessedTarget):
            self._target.forget(self._rows[leaving])
        self._rows, self._state = self._rows[~leaving], self._state.select((~leaving).nonzero().flatten())
        return outcomes

    def _clean(self, rows: Tensor) -> Tensor:
        return to_unit_range(self._images.pixels[rows])

    def _batch(self, rows: Tensor, generators: list[torch.Generator]) -> Batch:
        # Indexing copies, so nothing that an attack does to its batch can reach what it is judged against.
        job, clean = self._job, self._clean(rows)
        return Batch(
            clean=clean,
            classes=self._classes[rows],
            origin=clean.clone() if self._starts is None else self._starts[rows],
            steps=self._steps[rows],
            threat=job.threat,
            oracle=Oracle(self._target, job.classes, self._ledger, rows, job.attack.traits.access),
            noise=Noise(generators, clean.shape[1:]),
            networks=job.networks,
        )

    def _outcomes(self, where: Tensor, judgements: list[Judgement] | None) -> list[Outcome]:
        positions = where.nonzero().flatten()
        rows, ledger, images = self._rows[positions], self._ledger, self._images
        columns = images.ids, images.labels, self._classes, ledger.queries, ledger.calls, self._steps
        counts = torch.stack([positions, rows, *(column[rows] for column in columns)], 1).tolist()
        pairs = torch.stack([self._clean(rows), self._state.current[positions].nan_to_num()], 1).cpu()
        outcomes = []
        for index, (position, row, image, label, wanted, queries, calls, steps) in enumerate(counts):
            judgement = judgements[index] if judgements else None
            accepted = judgement if judgement and judgement.rejection is None else None
            outcomes.append(
                Outcome(
                    image=image,
                    label=label,
                    wanted=wanted if self._job.threat.targeted else None,
                    success=accepted is not None,
                    queries=queries,
                    calls=calls,
                    steps=steps,
                    verification_calls=judgement.calls if judgement else 0,
                    distance=accepted.distance if accepted else None,
                    survives_8_bits=accepted.survives_8_bits if accepted else None,
                    holds=accepted.holds if accepted else None,
                    l2_change=float(pairs[index, 0].dist(pairs[index, 1])),
                    picture=encode_row(pairs[index].numpy()) if row < self._job.pictured else None,
                    trace=self._state.trace(position),
                    rejection=judgement.rejection if judgement else None,
                )
            )
        return outcomes
