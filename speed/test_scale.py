"""Time and peak memory against the number of images, and how soon the commands start."""

import os
import subprocess
import sys
import time

import pytest

from querybench.benchmark.store import RecordStore

CELL = "table3-cifar10-l2-untargeted-bandits-wrn28"
COMMAND = [sys.executable, "-c", "import sys; from querybench.benchmark.cli import main; sys.exit(main())"]


def run(*arguments, folder):
    """The seconds and the peak MiB of one command, in a process of its own."""
    start = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return time.perf_counter() - start, usage.ru_maxrss / 1024, process.returncode


def test_ten_times_the_images(bench, once, note, tmp_path):
    def both():
        # Both fill every place of a batch, so that what grows is what the number of images makes grow.
        options = ["-k", CELL, "--preset=quick", f"--device={bench.device}", "--max-queries=20"]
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
