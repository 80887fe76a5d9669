"""HopSkipJump against Foolbox's, from the same plain module, whole call against whole call. ℓ∞ is in 255ths."""

import statistics
import time

import pytest
import torch

from querybench import attack
from querybench.benchmark.records.store import RecordStore
from querybench.methods.targets.precision import true_float32
from querybench.methods.threat import Threat
from speed.bench import Counted, Stopwatch

IMAGES = 20
ITERATIONS = 6  # of Foolbox's, which has no budget. Ours gets as many calls as those took, and then half.


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_hopskipjump(norm, bench, once, note, tmp_path):
    foolbox = pytest.importorskip("foolbox")
    module, watch, threat = bench.plain_module(), Stopwatch(bench), Threat(norm, "untargeted")
    images = bench.sample(IMAGES)
    clean, labels = images.pixels.to(bench.device) / 255, images.labels.to(bench.device)
    model = foolbox.PyTorchModel(counted := Counted(module).eval(), (0, 1), bench.device)
    theirs = foolbox.attacks.HopSkipJumpAttack(steps=ITERATIONS, constraint=norm)
    # Its own start fails on any image whose class is the one that noise gets, so it is given images of other classes.
    starts = clean[(labels[:, None] != labels).byte().argmax(1)]

    torch.manual_seed(0)
    began = time.process_time()
    with true_float32(bench.device), torch.no_grad():
        results, seconds = once(lambda: theirs.run(model, clean, labels, starting_points=starts))
    cpu_seconds, calls, scale = time.process_time() - began, counted.seen // IMAGES, 255 if norm == "linf" else 1
    their_median = scale * statistics.median(threat.distance(results, clean).tolist())

    for budget in (calls, calls // 2):
        out, began = tmp_path / str(budget), time.process_time()
        options = {"images": IMAGES, "max_queries": budget, "device": str(bench.device), "out": out}
        with watch.running(budget):
            attack(module, (images.pixels, images.labels), "hopskipjump", norm, "none", **options)
        speed_ups = {
            "Speed-up": seconds / watch.seconds[budget],
            "In CPU time": cpu_seconds / (time.process_time() - began),
        }
        (record,) = RecordStore(out).records()
        assert all(outcome.success for outcome in record.outcomes)
        median = scale * statistics.median(outcome.distance for outcome in record.outcomes)
        row = {"Norm": norm, "Calls, ours": budget, "Foolbox's": calls}
        note("HopSkipJump", row | {"Median distance, ours": median, "theirs": their_median} | speed_ups)
