"""Compares the published settings of each attack with those that a user's model gets. docs/checks.md has the figures.

python examples/suited_settings.py
"""

import statistics

import torch

from querybench.benchmark.engine.job import Job, wanted_classes
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.select import first_correct
from querybench.benchmark.engine.starts import find_starts
from querybench.methods.registry import get_attack
from querybench.methods.targets.compiling import fastest
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.datasets import DATASETS
from querybench.models.folding import folded
from querybench.models.registry import get_model

IMAGES, BUDGET, CPU = 30, 600, torch.device("cpu")
ATTACKS = {
    Threat("l2", "untargeted", 4.6): "nes rgf prgf bandits simulator_frozen meta gls cw",
    Threat("linf", "untargeted", 8 / 255): "nes rgf prgf bandits fgsm bim pgd",
    Threat("l2", "untargeted", 0.5): "nes rgf prgf bandits cw",
    Threat("l2", "targeted", 4.6): "nes",
}
NETWORKS = {
    "surrogate": "resnet8_cifar10.bundled",
    "substitute": "resnet8_cifar10.bundled",
    "simulator": "small_simulator_l2_cifar10.bundled",
    "autoencoder": "small_autoencoder_cifar10.bundled",
}


def load(name):
    return get_model(name).load(CPU).classifier


target = Local(fastest(folded(load("resnet20_cifar10.akamaster")), torch.zeros(1, 3, 32, 32)))
test_set, networks = DATASETS["cifar10"].load("test"), {role: load(name) for role, name in NETWORKS.items()}
images = first_correct(target, test_set, IMAGES, CPU)
starts = find_starts(target, test_set, images.ids, wanted_classes(images.labels, 10), 0, CPU).pixels
shared = {"target": target, "classes": 10, "images": images, "budget": BUDGET, "networks": networks, "starts": starts}


def figures(attack, threat):
    calls = [each.calls for each in run_attack(Job(attack=attack, threat=threat, **shared)) if each.success]
    return f"{len(calls)} fall, after {statistics.mean(calls):.0f} calls on average" if calls else "none fall"


for threat, names in ATTACKS.items():
    print(threat)
    for kind in map(get_attack, names.split()):
        published, suited = kind.as_published("", threat), kind.suited_to(threat, images.pixels.shape[1:])
        print(f"  {kind.name}: published, {figures(published, threat)}; suited, {figures(suited, threat)}", flush=True)
