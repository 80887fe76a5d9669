"""`--minutes`: works through a schedule until the time is up. All that is under way then is saved."""

import time
from contextlib import suppress
from dataclasses import replace

import torch
from filelock import Timeout

from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.parallel.deadline import until
from querybench.benchmark.parallel.processes import in_other_processes, processes_for
from querybench.benchmark.records.format import Grade, Record
from querybench.benchmark.records.store import Notify, RecordStore
from querybench.benchmark.reproduction.planning import planning, using_threads
from querybench.benchmark.reproduction.preparation import Need
from querybench.benchmark.reproduction.schedule import Step, prospect_of, schedule, with_median_runs
from querybench.models.errors import USER_ERRORS, UnavailableError, explain
from querybench.models.registry import get_model


def fullest_records(spec: RunSpec, cells: list[Cell]) -> dict[Cell, Record]:
    """For each cell that has any, the record with the most images that today's weights and code would repeat."""
    found: dict[Cell, Record] = {}
    records = [
        each
        for each in RecordStore(spec.reports, lambda _: None).records()
        if each.experiment.protocol.preset == spec.preset
    ]
    with planning(spec, lambda _: None, loading_on=torch.device("cpu")) as planner:
        for record in sorted(records, key=lambda each: each.experiment.protocol.images):
            sized = replace(planner, spec=spec.model_copy(update={"images": record.experiment.protocol.images}))
            with suppress(UnavailableError):
                found |= {cell: record for cell in cells if sized.would_repeat(cell, record.experiment)}
    return found


def _steps(spec: RunSpec, cells: list[Cell], seconds: float, processes: int, unreachable: set[str]) -> list[Step]:
    cells = with_median_runs(cells)
    done = {
        cell: each.experiment.protocol.images
        for cell, each in fullest_records(spec, cells).items()
        if each.experiment.grade is not Grade.STAND_IN
    }
    with using_threads(spec):
        prospects = [prospect_of(cell, spec, done.get(cell, 0), unreachable) for cell in cells]
    return schedule([each for each in prospects if each], seconds, processes, spec.images)


def show_plan(spec: RunSpec, cells: list[Cell], seconds: float, cores: int, notify: Notify) -> None:
    """What so much time would be spent on, if every download works."""
    _announce(_steps(spec, cells, seconds, processes_for(spec, cores), set()), len(cells), notify)


def plan_time(spec: RunSpec, cells: list[Cell], deadline: float, processes: int, notify: Notify) -> list[Step]:
    """Download what the schedule needs, and make it anew if some of that cannot be had."""
    unreachable = set[str]()
    while True:
        steps = _steps(spec, cells, deadline - time.monotonic(), processes, unreachable)
        failed = len(unreachable)
        for need in _expected_needs(steps):
            try:
                if need.action == "download":
                    need.meet()
            except UnavailableError as error:
                notify(str(error))
                unreachable.add(need.name)
        if len(unreachable) == failed:
            _announce(steps, len(cells), notify)
            return steps


def _expected_needs(steps: list[Step]) -> list[Need]:
    return list({need.name: need for step in steps if step.expected for need in step.needs}.values())


def _announce(steps: list[Step], selected: int, notify: Notify) -> None:
    waiting = len({step.cell.name for step in steps if not step.cell.is_extra})
    notify(f"{waiting} of the {selected} cells are unfinished, and can be compared after at most a short training.")
    expected = [step for step in steps if step.expected]
    if trainings := [need.name for need in _expected_needs(steps) if need.action == "train"]:
        notify(f"Expected to train: {', '.join(trainings)}.")
    for cell, images in {step.cell: step.images for step in expected}.items():
        notify(f"Expected to finish: {cell.label} on {images:,} images.")
    if steps and not expected:
        notify("No cell is expected to finish in this time. What is done is kept, and the same command goes on.")


def spend_time(spec: RunSpec, cells: list[Cell], deadline: float, cores: int, notify: Notify) -> None:
    with until(deadline):
        steps = plan_time(spec, cells, deadline, processes := processes_for(spec, cores), notify)
        # Only this process trains. A model cannot be sent to another.
        named = [replace(step, needs=[replace(need, meet=tuple) for need in step.needs]) for step in steps]
        with in_other_processes(min(processes, len({step.cell for step in steps})) - 1, _work_in_silence, spec, named):
            _work(spec, steps, notify)


def _work_in_silence(spec: RunSpec, steps: list[Step]) -> None:
    _work(spec, steps, lambda _: None, trains=False)


def _work(spec: RunSpec, steps: list[Step], notify: Notify, *, trains: bool = True) -> None:
    """Each process takes the first step whose cell no other has."""
    store, waiting, met = RecordStore(spec.reports, notify), list(steps), set[str]()
    while waiting:
        for step in waiting:
            if not trains and any(
                need.action == "train" and not get_model(need.name).weights.on_disk() for need in step.needs
            ):
                continue
            try:
                with store.lock(f"growing-{step.cell.label}").acquire(blocking=False):
                    for need in (need for need in step.needs if trains and need.name not in met):
                        need.meet()
                        met.add(need.name)
                    _take(step, spec, store, notify)
            except Timeout:
                continue
            except USER_ERRORS as error:
                notify(f"{step.cell.label}: {explain(error)}")
            waiting.remove(step)
            break
        else:
            time.sleep(1)


def _take(step: Step, spec: RunSpec, store: RecordStore, notify: Notify) -> None:
    # A planner of its own sees the weights that have been trained since.
    with planning(spec.model_copy(update={"images": step.images}), store.notify) as planner:
        record = planner.record(step.cell, store, lambda: None)
    notify(f"{step.cell.label}: {len(record.outcomes):,} images in {record.seconds:,.0f} s")


def prepare_in_time(spec: RunSpec, cells: list[Cell], deadline: float, notify: Notify) -> None:
    """The downloads and trainings that a run of the same length would do."""
    with until(deadline):
        steps = plan_time(spec, cells, deadline, processes_for(spec, torch.get_num_threads()), notify)
        for need in _expected_needs(steps):
            need.meet()
