"""Records under real kills and real concurrent runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.records.format import Experiment
from querybench.benchmark.records.store import RecordStore, read_record
from querybench.models.errors import QuerybenchError
from tests.doubles import make_record, outcomes_of

CELLS = Path(__file__).parents[2] / "benchmark"
ONE_CELL = "table3 and cifar10 and l2 and bandits and wrn28"

# Notes the images that are attacked, and dies without any clean-up just before a chosen file is put in place.
SABOTEUR = """
import os, pathlib
from querybench.benchmark.engine import runner

start, replace, written = runner._Loop.__init__, pathlib.Path.replace, []

def noting(self, job, batching, waiting, keep):
    with open("attacked.txt", "a") as log:
        log.writelines(f"{job.images.ids[row]}\\n" for row in waiting)
    start(self, job, batching, waiting, keep)

def dying(self, destination):
    written.append(destination)
    if os.environ["DIE_AT"] in (str(len(written)), destination.parent.name):
        os._exit(9)
    return replace(self, destination)

runner._Loop.__init__, pathlib.Path.replace = noting, dying
"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "saboteur.py").write_text(SABOTEUR)

    def start(selection=ONE_CELL, die_at=""):
        options = ["-k", selection, "--images=6", "--max-queries=200", "--device=cpu", "-p", "saboteur"]
        command = [sys.executable, "-m", "pytest", CELLS, *options, "-p", "no:cacheprovider"]
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"DIE_AT": die_at, "OMP_NUM_THREADS": "1"})

    return start


def take_attacked(folder):
    images = sorted(map(int, (folder / "attacked.txt").read_text().split()))
    (folder / "attacked.txt").unlink()
    return images


def test_a_killed_run_resumes_without_repeating_finished_images(launch, tmp_path):
    store = RecordStore(tmp_path / "reports")
    assert launch(die_at="3").wait() == 9
    everything = take_attacked(tmp_path)
    kept = [outcome for path in store.folder.glob("unfinished/*/*.json") for outcome in read_record(path).outcomes]
    assert 2 <= len(kept) < len(everything) == 6

    assert launch(die_at="records").wait() == 9
    assert sorted(take_attacked(tmp_path) + [outcome.image for outcome in kept]) == everything
    assert not store.paths()

    assert launch().wait() == 0
    assert take_attacked(tmp_path) == []
    (record,) = store.records()
    assert [outcome.image for outcome in record.outcomes] == everything
    assert all(outcome in record.outcomes for outcome in kept)
    assert not list(store.folder.glob("unfinished/*"))


def test_two_runs_at_once_share_the_work(launch, tmp_path):
    runs = [launch(f"table3 and cifar10 and l2 and wrn28 and (bandits or {other})") for other in ("bandits", "rgf")]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(RecordStore(tmp_path / "reports").records()) == 2
    assert len(take_attacked(tmp_path)) == 2 * 6
    assert "Cells run: 2 of 96" in (tmp_path / "reports/table3.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"outcomes": []}), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "Upgrade"),
    ],
)
def test_an_unreadable_record_is_named(tmp_path, damage, message):
    path = tmp_path / "mine.json"
    path.write_text(damage(make_record(simulator_cells()[0], outcomes_of([1])).model_dump_json()))
    with pytest.raises(QuerybenchError, match=f"mine.json.*{message}"):
        read_record(path)


def test_a_new_field_renames_a_record_only_when_it_leaves_its_default():
    class Later(Experiment):
        abstains: bool = False

    experiment = make_record(simulator_cells()[0], outcomes_of([1])).experiment
    assert Later(**dict(experiment)).key == experiment.key != Later(**dict(experiment), abstains=True).key
