"""The same attack in other libraries, from the same plain module, whole call against whole call.

Ours also examines the model, screens, compiles, verifies, and writes its images, record and report.
"""

import numpy as np
import pytest
import torch

from querybench import attack
from querybench.benchmark.engine.verify import verify
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from speed.bench import Counted, Stopwatch

BUDGET = 1_000
LINF = Threat("linf", "untargeted", 8 / 255)
# Foolbox cannot stop at a radius, so ours gets one that it never reaches, and walks on for the whole budget too.
UNREACHED = Threat("l2", "untargeted", 1e-3)


def torchattacks_square(model, clean, labels):
    torchattacks = pytest.importorskip("torchattacks")
    square = torchattacks.Square(model, eps=LINF.epsilon, n_queries=BUDGET, p_init=0.05, resc_schedule=False)
    return lambda: square(clean, labels)


def art_square(model, clean, labels):
    evasion = pytest.importorskip("art.attacks.evasion")
    estimator = pytest.importorskip("art.estimators.classification").PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), clean.shape[1:], 10, clip_values=(0, 1), device_type=clean.device.type
    )
    # It stretches its schedule of squares to the budget, so they shrink sooner than ours.
    square = evasion.SquareAttack(estimator, eps=LINF.epsilon, max_iter=BUDGET, p_init=0.05, verbose=False)
    return lambda: torch.from_numpy(square.generate(clean.cpu().numpy(), labels.cpu().numpy())).to(clean)


def foolbox_boundary(model, clean, labels):
    foolbox = pytest.importorskip("foolbox")
    boundary, wrapped = foolbox.attacks.BoundaryAttack(steps=BUDGET), foolbox.PyTorchModel(model, (0, 1), clean.device)
    return lambda: boundary(wrapped, clean, labels, epsilons=None)[0]


@pytest.mark.parametrize(
    ("peer", "name", "threat", "count"),
    [
        (torchattacks_square, "square", LINF, 300),
        (torchattacks_square, "square", LINF, 20),
        (torchattacks_square, "cascade", LINF, 200),
        (art_square, "square", LINF, 10),
        (foolbox_boundary, "boundary", UNREACHED, 20),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_peer(peer, name, threat, count, bench, once, note, tmp_path):
    module, watch = bench.plain_module(), Stopwatch(bench)
    images = bench.sample(count)
    clean, labels = images.pixels.to(bench.device) / 255, images.labels.to(bench.device)
    counted = Counted(module).eval()
    theirs = peer(counted, clean, labels)
    options = {"images": count, "max_queries": BUDGET, "device": str(bench.device), "out": tmp_path, "force": True}
    options["black_box_only"] = True  # as the peers are
    with watch.running("ours"):
        (summary,) = attack(module, (images.pixels, images.labels), name, threat.norm, threat.epsilon, **options)
    torch.manual_seed(0)
    np.random.seed(0)
    with true_float32(bench.device), torch.no_grad():
        results, seconds = once(theirs)
        judged = threat if name != "boundary" else Threat("l2", "untargeted")
        judgements = verify(Local(module), judged, results, clean, labels)
    speed_up = seconds / watch.seconds["ours"]
    row = {
        "Peer": peer.__name__,
        "Ours": name,
        "Images": count,
        "Seconds, ours": watch.seconds["ours"],
        "Speed-up": speed_up,
    }
    row |= {"For each call": speed_up * summary.total_calls / counted.seen}
    note("Peers", row | {"Calls, ours": summary.total_calls, "theirs": counted.seen})
    assert any(not judgement.rejection for judgement in judgements), "The peer is not set up right."
