"""HopSkipJump against Foolbox's, from the same plain module, at equal calls and whole call against whole call."""

import statistics
import time

import pytest
import torch

from querybench import attack
from querybench.benchmark.engine.screening import first_correct
from querybench.benchmark.records.store import RecordStore
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from speed.bench import Stopwatch
from speed.test_peers import Counted

IMAGES = 20
ITERATIONS = 6  # of Foolbox's, which has no budget. Ours gets as many calls as those took.
UNREACHED = 1e-5  # Foolbox cannot stop at a radius, so ours gets one that it never reaches.


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_hopskipjump(norm, bench, once, note, tmp_path):
    foolbox = pytest.importorskip("foolbox")
    module, watch, threat = bench.plain_module(), Stopwatch(bench), Threat(norm, "untargeted")
    images = first_correct(Local(bench.target), bench.test_set, IMAGES, bench.device)
    clean, labels = images.pixels.to(bench.device) / 255, images.labels.to(bench.device)
    model = foolbox.PyTorchModel(counted := Counted(module).eval(), (0, 1), bench.device)
    theirs = foolbox.attacks.HopSkipJumpAttack(steps=ITERATIONS, constraint=norm)
    # Its own start fails on any image whose class is the one that noise gets, so it is given images of other classes.
    starts = clean[(labels[:, None] != labels).byte().argmax(1)]

    torch.manual_seed(0)
    began = time.process_time()
    with true_float32(bench.device), torch.no_grad():
        results, seconds = once(lambda: theirs.run(model, clean, labels, starting_points=starts))
    between, budget = time.process_time(), counted.seen // IMAGES
    options = {"images": IMAGES, "max_queries": budget, "device": str(bench.device), "out": tmp_path, "force": True}
    with watch.running("ours"):
        attack(module, (images.pixels, images.labels), "hopskipjump", norm, UNREACHED, **options)
    cpu_speed_up = (between - began) / (time.process_time() - between)

    scale = 255 if norm == "linf" else 1
    (record,) = RecordStore(tmp_path).records()
    distances = [outcome.closest[-1][1] for outcome in record.outcomes], threat.distance(results, clean).tolist()
    medians = [scale * statistics.median(each) for each in distances]
    row = {"Norm": norm, "Calls": budget, "Median distance (ℓ∞ in 255ths), ours": medians[0], "Foolbox": medians[1]}
    row |= {"Seconds, ours": watch.seconds["ours"], "Speed-up": seconds / watch.seconds["ours"]}
    note("HopSkipJump", row | {"In CPU time": cpu_speed_up})
    assert medians[0] <= 1.1 * medians[1]
