"""PGD on the gradients of a user's model, as under Table 5. It shows what the weights would give away."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from querybench.benchmark.engine import checkpoint
from querybench.benchmark.engine.audits import PGD_BATCH, PGD_STEP_SHARE, PGD_STEPS, random_starts
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.repetition import shares_that_hold
from querybench.methods.geometry import peaked
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.counter import CapReachedError
from querybench.methods.targets.target import Generators
from querybench.models.errors import QuerybenchError
from querybench.models.hardware import is_out_of_memory
from querybench.models.storage import staged

MOST_CALLS = PGD_STEPS + 1  # for an image, unless the model is randomised


@dataclass
class Descent:
    """By the row of an image."""

    current: Tensor
    calls: Tensor
    broken: Tensor

    def write(self, path: Path) -> float:
        """Returns when the next save is due."""
        began = time.perf_counter()
        with staged(path) as draft:
            draft.write_bytes(save(vars(self)))
        return began + checkpoint.wait_after_save(began)


def broken_by_pgd(job: Job, path: Path) -> list[int] | None:
    """The ids of the images, or None if the model has no gradients. If it is stopped, it goes on from `path`."""
    if path.exists():
        descent = Descent(**load(path.read_bytes()))  # Windows cannot replace a file that is mapped.
    elif _has_gradients(job):
        calls = torch.zeros(len(job.images), dtype=torch.long)
        descent = Descent(random_starts(job, torch.arange(len(job.images))).cpu(), calls, calls.bool())
    else:
        return None
    size, due = min(PGD_BATCH, job.batching.pass_size), time.perf_counter() + checkpoint.SAVE_SECONDS
    try:
        while len(rows := (~descent.broken & (descent.calls < MOST_CALLS)).nonzero().flatten()):
            try:
                _step(job, descent, rows[:size])
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or not (size := size // 2):
                    raise
            if time.perf_counter() > due:
                due = descent.write(path)
    finally:
        descent.write(path)
    ids: list[int] = job.images.ids[descent.broken].tolist()
    return ids


def _has_gradients(job: Job) -> bool:
    counter, rows = job.target.counter, torch.tensor([0])
    calls, pixels = counter.calls, job.clean(rows)
    try:
        gradient = _gradient(job, pixels, rows, [seeded_generator(job.seed, "white box", -1, job.device)])[1]
    except CapReachedError:
        raise
    except (QuerybenchError, RuntimeError):
        counter.add(int(counter.calls == calls))  # It was shown the image, though it failed on it.
        return False
    return bool(gradient.any())


def _gradient(job: Job, pixels: Tensor, rows: Tensor, generators: Generators) -> tuple[Tensor, Tensor]:
    """Which images fool the model, and the way up for all. Unlike the cross-entropy, log-odds never saturate."""
    classes = job.goal_classes[rows].to(job.device)
    with torch.enable_grad():
        logits = job.target.answer(images := pixels.detach().requires_grad_(), generators)
        (gradient,) = torch.autograd.grad(job.threat.log_odds(logits, classes).sum(), images)
    return job.threat.margin(logits.detach(), classes) > 0, peaked(gradient.nan_to_num())


def _step(job: Job, descent: Descent, rows: Tensor) -> None:
    """The pass that gives the gradient also shows whether the last step has succeeded."""
    threat, current, calls = job.threat, descent.current[rows].to(job.device), descent.calls[rows]
    seeds = zip(job.images.ids[rows].tolist(), calls.tolist(), strict=True)
    generators = [seeded_generator(job.seed, f"white box {step}", image, job.device) for image, step in seeds]
    fooled, gradient = _gradient(job, current, rows, generators)
    if job.target.randomised and job.sound:
        hits, classes = fooled.nonzero().flatten(), job.goal_classes[rows].to(job.device)

        def fools(at: Tensor) -> Tensor:
            logits = job.target(current[hits[at]], [generators[each] for each in hits[at].tolist()])
            return threat.margin(logits, classes[hits[at]]) > 0

        fooled[hits] = shares_that_hold(fools, calls.to(job.device)[hits] + 1) > 0
    moved = current + PGD_STEP_SHARE * threat.epsilon * threat.steepest(gradient)
    descent.current[rows] = threat.project(moved, job.clean(rows)).cpu()
    descent.broken[rows], descent.calls[rows] = fooled.cpu(), calls + 1
