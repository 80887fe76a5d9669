"""Sends preparation, then the unfinished cells, then the rendering to Slurm through submitit.

Each job goes on from what is on disk, so one that is pre-empted or runs out of time is simply queued again.
"""

import os
import shlex
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

from querybench.benchmark.cells import Cell
from querybench.benchmark.consent import ask_if_long
from querybench.benchmark.devices import choose_device
from querybench.benchmark.order import Order, readings_asked
from querybench.benchmark.preparation import find_needs
from querybench.benchmark.presets import PRESETS, best_obtainable, choose_preset, networks_of
from querybench.benchmark.recording import complete
from querybench.benchmark.reports.render import render_reports
from querybench.benchmark.results import Result
from querybench.benchmark.store import RecordStore
from querybench.models.errors import QuerybenchError, UnavailableError

try:
    import submitit
except ImportError as error:
    raise QuerybenchError("`querybench submit` needs submitit. Run `pip install submitit`.") from error

CPU = torch.device("cpu")
REQUEUES = 100  # after running out of time; a Simulator trains for days
NO_TIME_LIMIT = 10**7  # minutes
MEMORY = {"cpu": "8G", "cuda": "32G"}


@dataclass(frozen=True)
class Cluster:
    kind: str  # slurm or local
    minutes: int
    parallel: int | None
    sbatch: dict[str, str]


@dataclass(frozen=True)
class Task(submitit.helpers.Checkpointable):
    """As a Checkpointable, submitit queues it again when Slurm signals that its time is up."""

    title: str
    work: Callable[[], object]

    def __call__(self) -> None:
        self.work()


def _prepare(order: Order, cells: list[Cell]) -> None:
    for need in find_needs(cells, PRESETS[order.preset], order.images, order.device):
        need.meet()


@dataclass
class CellTask:
    order: Order
    cell: Cell
    _places: int = 0
    _reports: int = 0

    @property
    def title(self) -> str:
        return self.cell.name

    def __call__(self) -> None:
        with self.order.planner(print) as planner:
            plan = planner.plan(self.cell)
            with RecordStore(self.order.reports).open(plan.experiment, partial(print, "Waiting for another.")) as draft:
                left = len(plan.job.images) - sum(len(part.outcomes) for part in draft.parts())
                self._places = min(left, plan.job.batching.places)
                record = draft.finished() or complete(plan, draft, self._advance)
        if rejected := Result.of(self.cell, record).rejected:
            raise QuerybenchError(f"Claimed successes failed verification: {len(rejected)}.")

    def _advance(self, images: int) -> None:
        self._reports += 1  # The first tells of the images of earlier attempts.

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Only finished images are kept. If the time sufficed for none, the next attempt takes fewer at once."""
        smaller = replace(self.order, batch_size=max(1, self._places // 4)) if self._reports == 1 else self.order
        return submitit.helpers.DelayedSubmission(CellTask(smaller, self.cell))


def submit(cells: list[Cell], options: Namespace, cluster: Cluster, *, wait: bool, consented: bool) -> None:
    if cluster.kind == "slurm" and not shutil.which("sbatch"):
        raise QuerybenchError("This machine has no sbatch. Log in to the cluster, or pass --executor local.")
    # A login node has no GPU, but the jobs get one each.
    asked = (options.device or "cuda").lower() if cluster.kind == "slurm" else str(choose_device(options.device))
    if cluster.kind == "slurm" and asked not in MEMORY:
        raise QuerybenchError("Slurm chooses each job's GPU. Use --device cuda or cpu.")
    device, cells = torch.device(asked), readings_asked(cells, options)
    preset, why = choose_preset(options.preset, cells, device, options.images)
    order = Order.of(options, preset.name, torch.device(device.type), Path.cwd())
    unfinished = _unfinished(order, cells)
    print(f"Preset {preset.name} on {device}, because {why}. Cells: {len(cells)}, unfinished: {len(unfinished)}.")
    needs = [need for need in find_needs(unfinished, preset, order.images, CPU) if need.action != "ready"]
    if not consented:
        ask_if_long(sum(need.seconds for need in needs))
    if not unfinished:
        render_reports(order.reports)
        return

    stages = (
        [Task("preparation", partial(_prepare, order, unfinished))] if needs else [],
        [CellTask(order, cell) for cell in unfinished],
        [Task("rendering", partial(render_reports, order.reports))],
    )
    try:
        jobs = (
            _send_to_slurm(stages, order, cluster)
            if cluster.kind == "slurm"
            else _run_locally(stages, order, cluster, device)
        )
    except (submitit.core.utils.FailedJobError, subprocess.CalledProcessError) as error:
        reason = " ".join(str(error).split())
        raise QuerybenchError(
            f"Slurm refused a job, so none is left queued: {reason} Check --device, --minutes and --sbatch."
        ) from error
    print(
        f"Jobs: {len(jobs)}. Their logs go to {order.reports / 'jobs'}, and the pages to {order.reports}.", flush=True
    )
    if wait or cluster.kind == "local":
        _check(jobs)


def _unfinished(order: Order, cells: list[Cell]) -> list[Cell]:
    records, unfinished = RecordStore(order.reports).records(), list(cells)
    with order.planner(print, loading_on=CPU) as planner:
        for cell in cells:
            with suppress(UnavailableError):
                weights = (
                    best_obtainable(planner.preset.candidates(name, cell.dataset)).model.weights
                    for name in networks_of(cell).values()
                )
                # Weights from a shortened training are about to be replaced.
                if any(planner.would_repeat(cell, each.experiment) for each in records) and all(
                    each.complete() for each in weights
                ):
                    unfinished.remove(cell)
    return unfinished


Stages = tuple[Sequence[Task | CellTask], ...]  # preparation, cells and rendering
Sent = list[tuple[Task | CellTask, "submitit.Job[Any]"]]


def _send_to_slurm(stages: Stages, order: Order, cluster: Cluster) -> Sent:
    kind = order.device.type
    # Some sites refuse a job without a GPU on their GPU partitions, so the brief rendering gets one too.
    resources: dict[str, object] = {"cpus-per-task": order.threads or (1 if kind == "cpu" else 4), "requeue": True}
    resources |= {} if any(name.startswith("mem") for name in cluster.sbatch) else {"mem": MEMORY[kind]}
    resources |= {} if kind == "cpu" or any(name.startswith("gpus") for name in cluster.sbatch) else {"gres": "gpu:1"}
    resources |= cluster.sbatch
    sent: Sent = []
    with ExitStack() as undo:
        for tasks in filter(None, stages):
            executor = submitit.SlurmExecutor(order.reports / "jobs", max_num_timeout=REQUEUES)
            executor.update_parameters(
                job_name="querybench",
                time=cluster.minutes,
                array_parallelism=cluster.parallel or 64,
                stderr_to_stdout=True,
                additional_parameters=resources,
            )
            jobs = executor.submit_array(tasks)
            sent += zip(tasks, jobs, strict=True)
            number = jobs[0].job_id.partition("_")[0]
            undo.callback(subprocess.run, ["scancel", number])
            print(f"Job {number}: {tasks[0].title}{f' and {len(tasks) - 1} more' if tasks[1:] else ''}")
            # Even if it fails: the cells that lack nothing can still run, and what they give can be rendered.
            resources = resources | {"dependency": f"afterany:{number}"}
        undo.pop_all()
    return sent


def _run_locally(stages: Stages, order: Order, cluster: Cluster, device: torch.device) -> Sent:
    """submitit's local executor knows no dependencies and starts a job at once, so the waiting is done here."""
    executor = submitit.LocalExecutor(order.reports / "jobs")
    executor.update_parameters(timeout_min=NO_TIME_LIMIT, stderr_to_stdout=True)
    # The executor replaces this variable, which may be all that keeps a user off other people's GPUs.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count())))).split(",")
    gpus = [""] if device.type == "cpu" else visible if device.index is None else [visible[device.index]]
    sent: Sent = []
    for tasks in stages:
        for first in range(0, len(tasks), size := cluster.parallel or 1):
            for task, gpu in zip(tasks[first : first + size], cycle(gpus)):
                executor.update_parameters(setup=[f"export CUDA_VISIBLE_DEVICES={shlex.quote(gpu)}"])
                sent.append((task, executor.submit(task)))
            for _, job in sent:
                job.wait()
    return sent


def _check(jobs: Sent) -> None:
    if failed := [(task, job) for task, job in jobs if job.exception()]:
        task, job = failed[0]
        raise QuerybenchError(
            f"Jobs that failed: {len(failed)}. The first is {task.title}, whose log is {job.paths.stdout}. "
            "The same command sends what is unfinished again."
        )
