import multiprocessing
import time

import pytest
import torch

from querybench.benchmark import helpers
from querybench.benchmark.cells import simulator_cells
from querybench.benchmark.conformance.toys import by_image
from querybench.benchmark.planning import Planner
from querybench.benchmark.presets import QUICK
from querybench.benchmark.runner import run_attack
from querybench.benchmark.store import RecordStore
from querybench.benchmark.supplies import Supplies

CPU = torch.device("cpu")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_a_helper_records_what_the_run_would_and_passes_over_what_it_holds(tmp_path, monkeypatch, two_threads):
    monkeypatch.setattr(helpers, "MIN_CELLS", 3)
    planner = Planner(
        preset=QUICK, supplies=Supplies(QUICK, CPU, print), device=CPU, images=2, budget=60, seed=3, batch_size=8
    )
    free, held, unprepared = (simulator_cells()[index] for index in (5, 6, -1))
    store = RecordStore(tmp_path)
    with (
        store.open(planner.plan(held).experiment, print),
        helpers.helping(planner, [free, held, unprepared], tmp_path),
    ):
        assert torch.get_num_threads() == 1
        while multiprocessing.active_children():
            time.sleep(0.1)
        plan = planner.plan(free)
        (record,) = store.records()
        assert (record.experiment, record.outcomes) == (plan.experiment, by_image(run_attack(plan.job)))
    assert torch.get_num_threads() == 2

    with helpers.helping(planner, [free, held, unprepared], tmp_path):
        assert multiprocessing.active_children()
    assert not multiprocessing.active_children()
