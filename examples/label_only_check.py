"""Runs RayS and ADBA on the MNIST network that RayS's authors published. docs/checks.md compares the counts.

python examples/label_only_check.py
"""

import statistics
from collections import OrderedDict

import torch
from torch import nn

from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.select import first_correct
from querybench.methods.attacks.adba import ADBA
from querybench.methods.attacks.rays import RayS
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.datasets import DATASETS
from querybench.models.weights import PublicFile

WEIGHTS = PublicFile(
    "https://raw.githubusercontent.com/uclaml/RayS/29bc17493cde3ade6ca0027ae2c318785eceb5dd/model/mnist_gpu.pt",
    "sha256:f93f603cfea39466e8ee8e5b9ee453fe690ca83168d445e251fc4ebf49fbe21f",
)


def stage(inputs, width):
    layers = [(nn.Conv2d(each, width, 3), nn.BatchNorm2d(width), nn.ReLU()) for each in (inputs, width)]
    return *layers[0], *layers[1], nn.MaxPool2d(2)


network = nn.Sequential(
    OrderedDict(
        features=nn.Sequential(*stage(1, 32), *stage(32, 64), nn.Flatten()),
        fc1=nn.Linear(1024, 200),
        relu1=nn.ReLU(),
        fc2=nn.Linear(200, 200),
        relu2=nn.ReLU(),
        fc3=nn.Linear(200, 10),
    )
)
network.load_state_dict(WEIGHTS.read().tensors)
target = Local(network.eval().requires_grad_(False))
images = first_correct(target, DATASETS["mnist"].load("test"), 100, torch.device("cpu"))

for epsilon, count in (0.2, 10), (0.3, 100):
    threat, sample = Threat("linf", "untargeted", epsilon), images[images.ids < count]
    for attack in RayS(), ADBA():
        job = Job(attack=attack, threat=threat, target=target, classes=10, images=sample, budget=10_000)
        calls = [each.calls for each in sorted(run_attack(job), key=lambda each: each.image) if each.success]
        figures = calls if count == 10 else f"mean {statistics.mean(calls):.1f}, median {statistics.median(calls)}"
        print(f"{attack.name}, ε = {epsilon}: {len(calls)} of {len(sample)} digits; calls: {figures}")
