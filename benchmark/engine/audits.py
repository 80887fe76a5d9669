"""Two checks on a defended target that the paper lacks. Neither goes through the oracle or counts against an attack."""

from collections.abc import Sequence

import torch
from torch import Tensor

from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.engine.job import Job
from querybench.benchmark.records.format import Audit, Outcome
from querybench.methods.randomness import Noise
from querybench.methods.targets.precision import true_float32
from querybench.methods.white_box import pgd_iterates
from querybench.models.datasets.images import to_unit_range

PGD_STEPS = 20
PGD_STEP_SHARE = 1 / 4  # of ε
PGD_BATCH = 50  # Gradients need the activations of the whole network.


def audit(job: Job, outcomes: Sequence[Outcome]) -> Audit:
    """`job` is untargeted, and its attack checks for success once in every step that the budget allows."""
    with true_float32(job.device), explaining_memory():
        white_box = int(white_box_successes(job).sum())
        if not job.target.randomised:
            return Audit(white_box_successes=white_box)
        # An image that fell early was spared the later checks, but the attack's success rate is for all of them.
        checks = max(outcome.steps - (not outcome.success) for outcome in outcomes)
        by_luck = int(resend_successes(job, checks).sum())
    return Audit(white_box_successes=white_box, resends=checks, resend_successes=by_luck)


def resend_successes(job: Job, checks: int) -> Tensor:
    """Which clean images get at least one wrong answer when they are sent `checks` times."""
    target, images = job.target.asking(job.streams("resend"), job.batching.pass_size), job.images.to(job.device)
    clean, fallen = to_unit_range(images.pixels), torch.zeros_like(images.labels, dtype=torch.bool)
    for _ in range(checks):
        if len(rows := (~fallen).nonzero().flatten()):
            fallen[rows] = target(clean[rows], rows).argmax(-1) != images.labels[rows]
    return fallen


def white_box_successes(job: Job) -> Tensor:
    """Which images PGD fools at any step from a random start. Gradients go straight through purifiers."""
    batches = torch.arange(len(job.images)).split(min(PGD_BATCH, job.batching.pass_size))
    return torch.cat([_white_box_batch(job, rows) for rows in batches])


def random_starts(job: Job, rows: Tensor) -> Tensor:
    clean = job.clean(rows)
    noise = Noise(job.streams("start").of(rows), clean.shape[1:])
    return job.threat.project(clean + job.threat.epsilon * (2 * noise.uniform() - 1), clean)


def _white_box_batch(job: Job, rows: Tensor) -> Tensor:
    generators, labels = job.streams("white box").of(rows), job.images.labels[rows].to(job.device)
    iterates = pgd_iterates(
        lambda pixels: job.target.answer(pixels, generators),
        job.threat,
        job.clean(rows),
        labels,
        start=random_starts(job, rows),
        steps=PGD_STEPS,
        step_size=PGD_STEP_SHARE * job.threat.epsilon,
    )
    return torch.stack([job.target(iterate, generators).argmax(-1) != labels for iterate in iterates]).any(0)
