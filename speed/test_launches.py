"""Kernel launches of a Simulator Attack with the paper's ResNet-34, counted on the tests' pretend GPU."""

from dataclasses import replace

import torch

from querybench.benchmark.engine.runner import run_attack
from querybench.methods.targets.target import Local
from querybench.models.registry import get_model
from tests.pretend_gpu import pretend_gpu


def test_three_times_the_images(bench, once, note):
    def launches(count):
        job, cuda = bench.job("simulator", "l2", count=count, epsilon=1e-3, counting="paper"), torch.device("cuda")
        # One round of the schedule. The length of the queue changes no launch, and a short one saves this CPU's time.
        attack = replace(
            job.attack, warm_up=1, queue_length=1, first_tuning_steps=4, later_tuning_steps=(4, 4), max_steps=6
        )
        with pretend_gpu() as gpu:
            target, own = (
                get_model(name).load(cuda).classifier for name in ("wrn10_cifar10.bundled", "random_simulator_cifar10")
            )
            job = replace(job, attack=attack, target=Local(target), networks={"simulator": own}, device=cuda)
            before = gpu.launches
            run_attack(job)
        assert not gpu.faults
        return gpu.launches - before

    (few, many), _ = once(lambda: [launches(count) for count in (2, 6)])
    note("Launches of six steps", {"2 images": few, "6 images": many, "Ratio": many / few})
