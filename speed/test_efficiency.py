"""Calls a second inside each attack, over the target's best bare rate, and where the rest of the time goes."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from querybench.benchmark.engine.runner import run_attack
from querybench.methods.copies import Copies
from querybench.methods.targets.target import Local
from speed.bench import Stopwatch

# NES and RGF spend the whole budget on each failure, always in full passes. A larger one would only flatter them.
BUDGETS = {"nes": 200, "rgf": 200, "bandits": 10_000, "square": 10_000, "signhunter": 10_000}


@pytest.mark.parametrize("share", [1, 10])
@pytest.mark.parametrize("name", BUDGETS)
def test_efficiency(name, share, bench, once, note):
    watch, job = Stopwatch(bench), bench.job(name, count=bench.count // share, budget=BUDGETS[name])
    job.target.classifier = watch.timed("target", bench.target)
    before = bench.best_rate()
    outcomes, seconds = once(run_attack, job)
    bare, calls = (before + bench.best_rate()) / 2, sum(outcome.calls for outcome in outcomes)
    row = {"Attack": name, "Images": len(outcomes), "Calls": calls, "Bare rate": round(bare)}
    note("Efficiency", row | {"Efficiency": calls / seconds / bare, "In the target": watch.seconds["target"] / seconds})
    assert not any(outcome.rejection for outcome in outcomes)


@pytest.mark.parametrize(
    ("name", "norm"), [("prgf", "linf"), ("gfcs", "l2"), ("meta", "linf"), ("simulator", "linf"), ("dast", "linf")]
)
def test_split_of_time(name, norm, bench, once, note, monkeypatch):
    watch, job = Stopwatch(bench), bench.job(name, norm, count=bench.count // 8, budget=300)
    networks = deepcopy(job.networks)
    if name in ("meta", "simulator"):
        for method in ("predict", "fine_tune"):
            monkeypatch.setattr(Copies, method, watch.timed("own", getattr(Copies, method)))
    else:
        monkeypatch.setattr(torch.autograd, "grad", watch.timed("own", torch.autograd.grad))
        for network in networks.values():
            network.forward = watch.timed("own", network.forward)
    outcomes, seconds = once(
        run_attack, replace(job, target=Local(watch.timed("target", bench.target)), networks=networks)
    )
    target, own = watch.seconds["target"] / seconds, watch.seconds["own"] / seconds
    efficiency = sum(outcome.calls for outcome in outcomes) / seconds / bench.best_rate()
    row = {"Attack": name, "Efficiency": efficiency, "Target": target, "Own network": own, "Rest": 1 - target - own}
    note("Split of time", row)
    assert own > 0
