"""Time and peak memory against the images, records and pixels, and how soon the commands start."""

import re
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import pytest
import torch

from querybench import attack
from querybench.benchmark.records.store import RecordStore
from querybench.models.weights import build_seeded

CELL = "table3-cifar10-l2-untargeted-bandits-wrn28"
# The process reads its own peak. The one that wait4 gives would be at least this process's.
COMMAND = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text()))
from querybench.benchmark.cli import main
sys.exit(main())
"""


def run(*arguments, folder):
    """The seconds, the peak MiB and the exit status of one command, in a process of its own. It needs Linux."""
    start = time.perf_counter()
    status = subprocess.run([sys.executable, "-c", COMMAND, *arguments], cwd=folder, capture_output=True).returncode
    seconds = time.perf_counter() - start
    return seconds, int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1]) / 1024, status


def test_ten_times_the_images(bench, once, note, tmp_path):
    def both():
        # Both fill every place of a batch, so that what grows is what the number of images makes grow.
        options = ["-k", CELL, "--preset=quick", f"--device={bench.device}", "--max-queries=20", "--batch-size=100"]
        return [run("run", *options, f"--images={count}", folder=tmp_path) for count in (300, 3_000)]

    (few, many), _ = once(both)
    small, large = sorted(RecordStore(tmp_path / "reports").records(), key=lambda record: len(record.outcomes))
    row = {"Time of the attack": large.seconds / small.seconds, "Time of the command": many[0] / few[0]}
    note("From 300 to 3,000 images", row | {"Peak MiB": round(few[1]), "More MiB": round(many[1] - few[1])})
    assert few[2] == many[2] == 0


@pytest.mark.parametrize("arguments", ["--help", "report", "run --collect-only"])
def test_start(arguments, once, note, tmp_path):
    runs, _ = once(lambda: [run(*arguments.split(), folder=tmp_path) for _ in range(3)])
    note("Start", {"Command": f"querybench {arguments}", "Seconds": min(seconds for seconds, _, _ in runs)})
    assert runs[0][2] == (arguments == "report"), "There are no records, so that command ends once it has started."


def test_ten_times_the_records(once, note, tmp_path):
    recorded = RecordStore(Path(__file__).parents[1] / "reports/reference").records()
    cells = [
        record for record in recorded if not record.experiment.protocol.on_own_model and len(record.outcomes) <= 100
    ][:400]
    for copies in (1, 10):
        (folder := tmp_path / str(copies) / "reports/records").mkdir(parents=True)
        for seed, record in product(range(copies), cells):
            experiment = record.experiment
            experiment = experiment.model_copy(
                update={"protocol": experiment.protocol.model_copy(update={"seed": seed})}
            )
            (folder / f"{experiment.key}.json").write_text(
                record.model_copy(update={"experiment": experiment}).model_dump_json()
            )
    runs, _ = once(lambda: [run("report", folder=tmp_path / copies) for copies in ("1", "10")])
    few, many = (seconds for seconds, _, _ in runs)
    note("From 400 to 4,000 records", {"Seconds": few, "Ratio": many / few})
    assert not any(status for _, _, status in runs)


@pytest.mark.parametrize("name", ["square", "nes"])
def test_ten_times_the_pixels(name, once, note, tmp_path):
    def seconds(side):
        layers = torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
        model = build_seeded(lambda: torch.nn.Sequential(*layers, torch.nn.Linear(16, 10)))
        pixels, start = torch.rand(4, 3, side, side, generator=torch.Generator().manual_seed(0)), time.perf_counter()
        attack(
            model,
            (pixels, None),
            name,
            eps=1e-4,
            max_queries=160,
            force=True,
            black_box_only=True,
            out=tmp_path / str(side),
        )
        return time.perf_counter() - start

    (_, small, large), _ = once(lambda: [seconds(side) for side in (32, 100, 316)])
    note("From 100×100 to 316×316 pixels", {"Attack": name, "Seconds": small, "Ratio": large / small})
