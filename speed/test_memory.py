"""The memory of a Simulator Attack at the paper's size: ResNet-34 against WRN-28, with every place taken."""

import resource
from dataclasses import replace

import torch

from querybench.benchmark.engine.runner import run_attack
from querybench.methods.targets.target import Local
from querybench.models.registry import get_model


def test_a_paper_simulator(bench, once, note):
    target = get_model("wrn28_cifar10").untrained().to(bench.device).eval().requires_grad_(False)
    simulator = get_model("random_simulator_cifar10").load(bench.device).classifier
    job = bench.job("simulator", "l2", count=28, target=Local(target), networks={"simulator": simulator}, budget=3)
    # One step of fine-tuning takes as much memory as ten, and more images than places make some wait and join.
    job = replace(job, attack=replace(job.attack, warm_up=1, first_tuning_steps=1))
    once(run_attack, job)
    on_gpu = bench.device.type == "cuda"
    peak = torch.cuda.max_memory_reserved() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    note("A paper Simulator", {"At once": job.batching.at_once, "Peak GB of the process so far": peak / 1e9})
    assert job.batching.at_once < len(job.images)
