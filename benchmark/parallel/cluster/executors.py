"""Runs groups of jobs in their order, on Slurm or on this machine."""

import os
import shlex
import subprocess
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import submitit
import torch

from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.parallel.cluster.queue import queued_jobs
from querybench.benchmark.parallel.cluster.tasks import Task
from querybench.models.errors import QuerybenchError

REQUEUES = 100  # after running out of time; a Simulator trains for days
NO_TIME_LIMIT = 10**7  # minutes
# To be saved, the Simulator's copies pass through the host. They take a fifth of the card: 28 GiB of an H200.
MEMORY = {"cpu": "8G", "cuda": "48G"}


@dataclass(frozen=True)
class Cluster:
    kind: str  # slurm or local
    minutes: int
    parallel: int | None
    sbatch: dict[str, str]


@dataclass(frozen=True)
class Group:
    """Tasks that may run side by side, once those with the titles in `after` have ended."""

    tasks: Sequence[Task]
    after: Collection[str] = ()


Sent = list[tuple[Task, "submitit.Job[Any]"]]


def _sbatch_options(spec: RunSpec, cluster: Cluster) -> dict[str, object]:
    """The user's, and ours where those say nothing."""
    kind = spec.device.type
    # submitit writes an option without a value only if it is True.
    given = {name.replace("_", "-"): value or True for name, value in cluster.sbatch.items()}
    ours: dict[str, object] = {"cpus-per-task": spec.threads or (1 if kind == "cpu" else 4)}
    if "no-requeue" not in given:
        ours["requeue"] = True
    if not any(name.startswith("mem") for name in given):
        ours["mem"] = MEMORY[kind]
    # Some sites refuse a job without a GPU on their GPU partitions, so the brief rendering gets one too.
    if kind != "cpu" and not any(name.startswith("gpus") for name in given):
        ours["gres"] = "gpu:1"
    return ours | given


def send_to_slurm(groups: Sequence[Group], spec: RunSpec, cluster: Cluster) -> Sent:
    """A task that an earlier command has queued is not sent again, and is waited for all the same."""
    sent: Sent = []
    with queued_jobs(spec) as queued, ExitStack() as undo:
        for group in groups:
            new_before = any(task.title in group.after for task, _ in sent)
            if not (
                tasks := [each for each in group.tasks if each.title not in queued or (each.repeatable and new_before)]
            ):
                continue
            # Even if one fails: the cells that lack nothing can still run, and what they give can be rendered.
            numbers = sorted({queued[title].partition("_")[0] for title in group.after if title in queued})
            dependency = {"dependency": ":".join(["afterany", *numbers])} if numbers else {}
            executor = submitit.SlurmExecutor(spec.reports / "jobs", max_num_timeout=REQUEUES)
            executor.update_parameters(
                job_name="querybench",
                time=cluster.minutes,
                array_parallelism=cluster.parallel or 64,
                stderr_to_stdout=True,
                additional_parameters=_sbatch_options(spec, cluster) | dependency,
            )
            jobs = executor.submit_array(tasks)
            sent += zip(tasks, jobs, strict=True)
            queued |= {task.title: job.job_id for task, job in zip(tasks, jobs, strict=True)}
            number = jobs[0].job_id.partition("_")[0]
            undo.callback(subprocess.run, ["scancel", number])
            print(f"Job {number}: {tasks[0].title}{f' and {len(tasks) - 1} more' if tasks[1:] else ''}")
        undo.pop_all()
    return sent


def run_locally(groups: Sequence[Group], spec: RunSpec, cluster: Cluster, device: torch.device) -> Sent:
    """submitit's local executor knows no dependencies and starts a job at once, so the waiting is done here."""
    executor = submitit.LocalExecutor(spec.reports / "jobs")
    executor.update_parameters(timeout_min=NO_TIME_LIMIT, stderr_to_stdout=True)
    # The executor replaces this variable, which may be all that keeps a user off other people's GPUs.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count())))).split(",")
    gpus = [""] if device.type == "cpu" else visible if device.index is None else [visible[device.index]]
    sent: Sent = []
    for tasks in (group.tasks for group in groups):
        for first in range(0, len(tasks), size := cluster.parallel or 1):
            for task, gpu in zip(tasks[first : first + size], cycle(gpus)):
                executor.update_parameters(setup=[f"export CUDA_VISIBLE_DEVICES={shlex.quote(gpu)}"])
                sent.append((task, executor.submit(task)))
            for _, job in sent:
                job.wait()
    return sent


def wait_for(jobs: Sent) -> None:
    if failed := [(task, job) for task, job in jobs if job.exception()]:
        task, job = failed[0]
        raise QuerybenchError(
            f"Jobs that failed: {len(failed)}. The first is {task.title}, whose log is {job.paths.stdout}. "
            "The same command sends what is unfinished again."
        )
