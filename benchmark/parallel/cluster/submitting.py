"""Sends preparation, then the unfinished cells, then the rendering."""

import shutil
import subprocess
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

import submitit
import torch

from querybench.benchmark.engine.devices import choose_device
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.parallel.cluster.executors import MEMORY, Cluster, run_locally, send_to_slurm, wait_for
from querybench.benchmark.parallel.cluster.tasks import Task, run_cell
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import render_reports
from querybench.benchmark.reproduction.options import RunOptions, readings_asked
from querybench.benchmark.reproduction.preparation import find_needs
from querybench.benchmark.reproduction.presets import PRESETS, best_obtainable, choose_preset, networks_of
from querybench.benchmark.training.consent import ask_if_long
from querybench.models.errors import QuerybenchError, UnavailableError

CPU = torch.device("cpu")


def submit(cells: list[Cell], arguments: Namespace, cluster: Cluster, *, wait: bool, consented: bool) -> None:
    if cluster.kind == "slurm" and not shutil.which("sbatch"):
        raise QuerybenchError("This machine has no sbatch. Log in to the cluster, or pass --executor local.")
    # A login node has no GPU, but the jobs get one each.
    asked = (arguments.device or "cuda").lower() if cluster.kind == "slurm" else str(choose_device(arguments.device))
    if cluster.kind == "slurm" and asked not in MEMORY:
        raise QuerybenchError("Slurm chooses each job's GPU. Use --device cuda or cpu.")
    device, cells = torch.device(asked), readings_asked(cells, arguments)
    preset, why = choose_preset(arguments.preset, cells, device, arguments.images)
    options = RunOptions.of(arguments, preset.name, torch.device(device.type), Path.cwd())
    unfinished = _unfinished(options, cells)
    print(f"Preset {preset.name} on {device}, because {why}. Cells: {len(cells)}, unfinished: {len(unfinished)}.")
    needs = [need for need in find_needs(unfinished, preset, options.images, CPU) if need.action != "ready"]
    if not consented:
        ask_if_long(sum(need.seconds for need in needs))
    if not unfinished:
        render_reports(RecordStore(options.reports))
        return

    stages = (
        [Task("preparation", partial(_prepare, options, unfinished))] if needs else [],
        [Task(cell.name, partial(run_cell, options, cell)) for cell in unfinished],
        [Task("rendering", partial(render_reports, RecordStore(options.reports)))],
    )
    try:
        jobs = (
            send_to_slurm(stages, options, cluster)
            if cluster.kind == "slurm"
            else run_locally(stages, options, cluster, device)
        )
    except (submitit.core.utils.FailedJobError, subprocess.CalledProcessError) as error:
        reason = " ".join(str(error).split())
        raise QuerybenchError(
            f"Slurm refused a job, so none is left queued: {reason} Check --device, --minutes and --sbatch."
        ) from error
    print(
        f"Jobs: {len(jobs)}. Their logs go to {options.reports / 'jobs'}, and the pages to {options.reports}.",
        flush=True,
    )
    if wait or cluster.kind == "local":
        wait_for(jobs)


def _unfinished(options: RunOptions, cells: list[Cell]) -> list[Cell]:
    records, unfinished = RecordStore(options.reports).records(), list(cells)
    with options.planner(print, loading_on=CPU) as planner:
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


def _prepare(options: RunOptions, cells: list[Cell]) -> None:
    for need in find_needs(cells, PRESETS[options.preset], options.images, options.device):
        need.meet()
