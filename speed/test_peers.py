"""The same attack in other libraries, on the same network, images and budget. Their results are judged as ours are."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.verification import judge, outer_radius
from querybench.methods.targets.precision import true_float32
from querybench.methods.threat import Threat
from speed.bench import Stopwatch

BUDGET = 1_000


class Counted(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.seen = network, 0

    def forward(self, pixels):
        self.seen += len(pixels)
        return self.network(pixels)


def torchattacks_square(model, clean, labels, job):
    torchattacks = pytest.importorskip("torchattacks")
    attack = torchattacks.Square(model, eps=job.threat.epsilon, n_queries=BUDGET, p_init=0.05, resc_schedule=False)
    return lambda: attack(clean, labels)


def art_square(model, clean, labels, job):
    evasion = pytest.importorskip("art.attacks.evasion")
    estimator = pytest.importorskip("art.estimators.classification").PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), clean.shape[1:], 10, clip_values=(0, 1), device_type=clean.device.type
    )
    # It stretches its schedule of squares to the budget, so they shrink sooner than ours.
    attack = evasion.SquareAttack(estimator, eps=job.threat.epsilon, max_iter=BUDGET, p_init=0.05, verbose=False)
    return lambda: torch.from_numpy(attack.generate(clean.cpu().numpy(), labels.cpu().numpy())).to(clean)


def foolbox_boundary(model, clean, labels, job):
    foolbox = pytest.importorskip("foolbox")
    # It cannot stop at a radius, so ours walks on for the whole budget too. Its steps make a few more queries.
    attack, wrapped = foolbox.attacks.BoundaryAttack(steps=BUDGET), foolbox.PyTorchModel(model, (0, 1), clean.device)
    return lambda: attack(wrapped, clean, labels, epsilons=None)[0]


@pytest.mark.parametrize(
    ("peer", "name", "norm"),
    [(torchattacks_square, "square", "linf"), (art_square, "square", "linf"), (foolbox_boundary, "boundary", "l2")],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_peer(peer, name, norm, bench, once, note):
    # The other two keep their finished images, and would take minutes on all of them.
    count = bench.count if peer is torchattacks_square else bench.count // 5
    job, watch = bench.job(name, norm, count=count, budget=BUDGET), Stopwatch(bench)
    images, model = job.images.to(bench.device), Counted(bench.target).eval()
    clean = images.pixels / 255
    attack = peer(model, clean, images.labels, job)
    with watch.running("ours"):
        outcomes = run_attack(replace(job, threat=Threat("l2", "untargeted")) if name == "boundary" else job)
    torch.manual_seed(0)
    np.random.seed(0)
    with true_float32(bench.device), torch.no_grad():
        results, seconds = once(attack)
        judgements = judge(job.target, job.target.logit_slack, job.threat, results, clean, images.labels)
    row = {
        "Peer": peer.__name__,
        "Images": len(images),
        "Speed-up": seconds / watch.seconds["ours"],
        "Successes, ours": sum(each.success and each.distance <= outer_radius(job.threat) for each in outcomes),
        "theirs": sum(not judgement.rejection for judgement in judgements),
        "Calls, ours": sum(outcome.calls for outcome in outcomes),
        "their calls": model.seen,
    }
    note("Peers", row)
    assert row["theirs"], "The peer is not set up right."
