"""Sends preparation, then the unfinished cells, then the rendering to Slurm through submitit.

Each job goes on from what is on disk, so one that is pre-empted or runs out of time is simply queued again.
"""

import shutil
import subprocess
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from querybench.benchmark.cells import Cell
from querybench.benchmark.consent import ask_if_long
from querybench.benchmark.devices import choose_device
from querybench.benchmark.order import Order, readings_asked
from querybench.benchmark.preparation import find_needs
from querybench.benchmark.presets import PRESETS, choose_preset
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


def _run(order: Order, cell: Cell) -> None:
    with order.planner(print) as planner:
        result = Result.of(cell, order.record(planner, cell, partial(print, "Waiting for another process.")))
    if result.rejected:
        raise QuerybenchError(f"Claimed successes failed verification: {len(result.rejected)}.")


def submit(cells: list[Cell], options: Namespace, cluster: Cluster, *, wait: bool, consented: bool) -> None:
    if cluster.kind == "slurm" and not shutil.which("sbatch"):
        raise QuerybenchError("This machine has no sbatch. Log in to the cluster, or pass --executor local.")
    # A login node has no GPU, but the jobs get one each.
    asked = (options.device or "cuda").lower() if cluster.kind == "slurm" else choose_device(options.device).type
    if asked not in MEMORY:
        raise QuerybenchError("Slurm chooses each job's GPU. Use --device cuda or cpu.")
    device, cells = torch.device(asked), readings_asked(cells, options)
    preset, why = choose_preset(options.preset, cells, device, options.images)
    order = Order.of(options, preset.name, device, Path.cwd())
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
        [Task(cell.name, partial(_run, order, cell)) for cell in unfinished],
        [Task("rendering", partial(render_reports, order.reports))],
    )
    try:
        jobs = (_send_to_slurm if cluster.kind == "slurm" else _run_locally)(stages, order, cluster)
    except (submitit.core.utils.FailedJobError, subprocess.CalledProcessError) as error:
        reason = " ".join(str(error).split())
        raise QuerybenchError(f"Slurm refused a job: {reason} Check --device, --minutes and --sbatch.") from error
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
                if any(planner.would_repeat(cell, record.experiment) for record in records):
                    unfinished.remove(cell)
    return unfinished


Stages = tuple[list[Task], list[Task], list[Task]]
Sent = list[tuple[Task, "submitit.Job[Any]"]]


def _send_to_slurm(stages: Stages, order: Order, cluster: Cluster) -> Sent:
    sent: Sent = []
    after: dict[str, str | bool] = {}
    for number, tasks in enumerate(stages):
        if not tasks:
            continue
        kind = "cpu" if number == 2 else order.device.type
        resources = {"mem": MEMORY[kind], "cpus-per-task": order.threads or (1 if kind == "cpu" else 4)}
        resources |= {"gres": "gpu:1"} if kind == "cuda" else {}
        executor = submitit.SlurmExecutor(order.reports / "jobs", max_num_timeout=REQUEUES)
        executor.update_parameters(
            job_name="querybench",
            time=cluster.minutes,
            array_parallelism=cluster.parallel or 64,
            stderr_to_stdout=True,
            additional_parameters={**resources, "requeue": True, **after, **cluster.sbatch},
        )
        jobs = executor.submit_array(tasks)
        sent += zip(tasks, jobs, strict=True)
        # Even if it fails: the cells that lack nothing can still run, and what they give can be rendered.
        after = {"dependency": f"afterany:{jobs[0].job_id.partition('_')[0]}"}
    return sent


def _run_locally(stages: Stages, order: Order, cluster: Cluster) -> Sent:
    """submitit's local executor knows no dependencies and starts a job at once, so the waiting is done here."""
    executor = submitit.LocalExecutor(order.reports / "jobs", max_num_timeout=REQUEUES)
    executor.update_parameters(timeout_min=cluster.minutes, gpus_per_node=int(order.device.type == "cuda"))
    sent: Sent = []
    for tasks in stages:
        for first in range(0, len(tasks), size := cluster.parallel or 1):
            sent += [(task, executor.submit(task)) for task in tasks[first : first + size]]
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
