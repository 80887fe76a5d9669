"""Sends each download and training, each unfinished cell after those that it needs, and the rendering after all."""

import shutil
import subprocess
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

import submitit
import torch

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.engine.devices import choose_device
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.parallel.cluster.executors import MEMORY, Cluster, Group, run_locally, send_to_slurm, wait_for
from querybench.benchmark.parallel.cluster.queue import SHARED
from querybench.benchmark.parallel.cluster.tasks import Task, run_cell
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import render_reports
from querybench.benchmark.reproduction.options import preset_asked, readings_asked, spec_of
from querybench.benchmark.reproduction.planning import planning
from querybench.benchmark.reproduction.preparation import Need, find_needs
from querybench.benchmark.reproduction.presets import PRESETS
from querybench.benchmark.training.consent import DeclinedError, ask_if_long
from querybench.models.errors import QuerybenchError, UnavailableError

CPU = torch.device("cpu")


def submit(cells: list[Cell], arguments: Namespace, cluster: Cluster, *, wait: bool, consented: bool) -> None:
    if cluster.kind == "slurm" and not shutil.which("sbatch"):
        raise QuerybenchError("This machine has no sbatch. Log in to the cluster, or pass --executor local.")
    if arguments.dry_run:
        raise QuerybenchError("Only the jobs' own device can be timed. Use `querybench run --dry-run` on one.")
    # A login node has no GPU, but the jobs get one each.
    asked = (arguments.device or "cuda").lower() if cluster.kind == "slurm" else str(choose_device(arguments.device))
    if cluster.kind == "slurm" and asked not in MEMORY:
        raise QuerybenchError("Slurm chooses each job's GPU. Use --device cuda or cpu.")
    device, cells = torch.device(asked), readings_asked(cells, arguments)
    preset, why = preset_asked(cells, arguments, device)
    spec = spec_of(arguments, preset.name, torch.device(device.type), Path.cwd())
    unfinished = _unfinished(spec, cells)
    print(f"Preset {preset.name} on {device}, because {why}. Cells: {len(cells)}, unfinished: {len(unfinished)}.")
    if not unfinished:
        render_reports(RecordStore(spec.reports))
        return
    try:
        ask_if_long(0 if consented else sum(need.seconds for need in _needs(spec, *unfinished)))
    except DeclinedError as error:
        unfinished = [cell for cell in unfinished if all(need.action != "train" for need in _needs(spec, cell))]
        if not unfinished:
            raise
        print(f"{error} Only the {len(unfinished)} cells that need no training are sent.")
    groups = _groups(spec, unfinished)
    try:
        jobs = (
            send_to_slurm(groups, spec, cluster)
            if cluster.kind == "slurm"
            else run_locally(groups, spec, cluster, device)
        )
    except (submitit.core.utils.FailedJobError, subprocess.CalledProcessError) as error:
        reason = " ".join(str(error).split())
        raise QuerybenchError(
            f"Slurm refused a job, so none is left queued: {reason} Check --device, --minutes and --sbatch."
        ) from error
    print(
        f"Jobs: {len(jobs)}. Their logs go to {spec.reports / 'jobs'}, and the pages to {spec.reports}.",
        flush=True,
    )
    if wait and not jobs:
        raise QuerybenchError(
            "An earlier command has queued all of this, so this one has no job to wait for. See `squeue`."
        )
    if wait or cluster.kind == "local":
        wait_for(jobs)


def _unfinished(spec: RunSpec, cells: list[Cell]) -> list[Cell]:
    records, unfinished = RecordStore(spec.reports).records(), list(cells)
    with planning(spec, print, loading_on=CPU) as planner:
        for cell in cells:
            with suppress(UnavailableError):
                # Weights from a shortened training are about to be replaced.
                are_final = all(each.model.weights.complete() for each in planner.preset.models_for(cell).values())
                if are_final and any(planner.would_repeat(cell, each.experiment) for each in records):
                    unfinished.remove(cell)
    return unfinished


def _needs(spec: RunSpec, *cells: Cell, device: torch.device = CPU) -> list[Need]:
    return [need for need in find_needs(cells, PRESETS[spec.preset], spec.images, device) if need.action != "ready"]


def _groups(spec: RunSpec, cells: list[Cell]) -> list[Group]:
    """The cells that lack nothing come first."""
    groups: list[Group] = []
    alike = grouped(cells, lambda cell: tuple(SHARED + need.name for need in _needs(spec, cell)))
    for titles, members in sorted(alike.items(), key=lambda item: len(item[0])):
        needs, known = _needs(spec, members[0]), {task.title for group in groups for task in group.tasks}
        downloads = [need.name for need in needs if need.action == "download"]
        for need in (need for need in needs if SHARED + need.name not in known):
            after = [SHARED + name for name in (*need.after, *downloads)] if need.action == "train" else []
            groups.append(Group([Task(SHARED + need.name, partial(_meet, spec, members[0], need.name))], after))
        groups.append(Group([Task(cell.label, partial(run_cell, spec, cell)) for cell in members], titles))
    rendering = Task("rendering", partial(render_reports, RecordStore(spec.reports)), repeatable=True)
    return [*groups, Group([rendering], [cell.label for cell in cells])]


def _meet(spec: RunSpec, cell: Cell, name: str) -> None:
    for need in _needs(spec, cell, device=spec.device):
        if need.name == name:
            need.meet()
