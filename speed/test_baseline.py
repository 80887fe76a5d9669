"""One ℓ∞ row of Table 3 in the engine, against the same steps scheduled as the authors' code has them.

The baseline shares the engine's arithmetic, and its target is in the channels-last layout too. Only the scheduling, the
folded batch norm and the runtime differ.
"""

from dataclasses import replace
from unittest import mock

import torch

from querybench.benchmark.engine.runner import run_attack
from querybench.methods import copies
from querybench.methods.attack import Batch
from querybench.methods.oracle import Budget, Oracle
from querybench.methods.randomness import Noise, Streams
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local
from speed.bench import Stopwatch

ONE_AT_A_TIME = ("nes", "rgf", "prgf", "meta")
IN_FIXED_BATCHES = ("bandits", "simulator")
AUTHORS_BATCH = 100
BUDGETS = {"cpu": 400, "cuda": 10_000}


def one_at_a_time(job):
    singles = (replace(job, images=job.images[row : row + 1], batch_size=1_000) for row in range(len(job.images)))
    return sum(outcome.success for single in singles for outcome in run_attack(single))


@torch.no_grad()
def in_fixed_batches(job):
    """A batch keeps its finished images, and goes on until its last has fallen or the budget is spent."""
    successes = 0
    for first in range(0, len(job.images), AUTHORS_BATCH):
        images = job.images[first : first + AUTHORS_BATCH].to(job.device)
        rows, clean = torch.arange(len(images), device=job.device), images.pixels / 255
        budget = Budget.open(len(images), job.budget, "paper")
        batch = Batch(
            clean=clean,
            classes=images.labels,
            origin=clean,
            steps=torch.zeros_like(rows),
            threat=job.threat,
            oracle=Oracle(job.target.asking(pass_size=AUTHORS_BATCH), job.classes, budget, rows, "scores"),
            noise=Noise(Streams(job.seed, "attack", images.ids, job.device).of(rows), clean.shape[1:]),
            networks=job.networks,
        )
        with true_float32(job.device):
            state, fallen = job.attack.start(batch), torch.zeros_like(batch.oracle.exhausted)
            while not (fallen | batch.oracle.exhausted).all():
                fallen |= job.attack.step(batch, state) & ~batch.oracle.exhausted
                batch.steps.add_(1)
        successes += int(fallen.sum())
    return successes


def tune_image_after_image(self, weights, *arguments, together=copies.Copies.fine_tune):
    with mock.patch.object(self, "group", 1):
        together(self, weights, *arguments)


def test_a_row(bench, once, note, monkeypatch):
    ours, plain, successes = Stopwatch(bench), Stopwatch(bench), {}

    def row():
        for name in (*ONE_AT_A_TIME, *IN_FIXED_BATCHES):
            job = bench.job(name, count=bench.count // 8, budget=BUDGETS[bench.device.type], counting="paper")
            with ours.running(name):
                successes[name] = [sum(outcome.success for outcome in run_attack(job))]
            schedule = one_at_a_time if name in ONE_AT_A_TIME else in_fixed_batches
            with monkeypatch.context() as patch, plain.running(name):
                patch.setattr(copies.Copies, "fine_tune", tune_image_after_image)
                successes[name].append(schedule(replace(job, target=Local(bench.plain_target))))

    once(row)
    ours.seconds["the row"], plain.seconds["the row"] = ours.seconds.total(), plain.seconds.total()
    for name, seconds in ours.seconds.items():
        fallen = " and ".join(map(str, successes.get(name, ())))
        times = {"Engine, s": round(seconds), "Plain, s": round(plain.seconds[name])}
        note(
            "Plain baseline", {"Attack": name, **times, "Speed-up": plain.seconds[name] / seconds, "Successes": fallen}
        )
    assert all(abs(first - second) <= 0.1 * bench.count for first, second in successes.values()), "the same algorithm"
