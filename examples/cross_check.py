"""Attacks a public ResNet-20 from Python. docs/checks.md compares the figures with another implementation's.

python examples/cross_check.py bandits linf [targeted]
"""

import argparse

from querybench.benchmark.analysis.estimates import summarise
from querybench.benchmark.engine.devices import choose_device
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.select import first_correct
from querybench.benchmark.papers.cell import PUBLISHED_BUDGET
from querybench.benchmark.reports.metrics import MEAN, MEDIAN, SUCCESS
from querybench.methods.registry import get_attack
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON
from querybench.models.datasets import DATASETS
from querybench.models.registry import get_model

parser = argparse.ArgumentParser()
parser.add_argument("attack")
parser.add_argument("norm", choices=list(PUBLISHED_EPSILON))
parser.add_argument("goal", nargs="?", choices=["untargeted", "targeted"], default="untargeted")
parser.add_argument("--counting", choices=["paper", "strict"], default="paper")
parser.add_argument("--simulator", help="a registry name; by default the small bundled Simulator for the norm")
options = parser.parse_args()

device = choose_device("cpu")
threat = Threat(options.norm, options.goal, PUBLISHED_EPSILON[options.norm])
classifier = get_model("resnet20_cifar10.akamaster").load(device).classifier
test_set = DATASETS["cifar10"].load("test")
attack = get_attack(options.attack).as_published("cifar10", threat)
networks = {
    "surrogate": "resnet56_cifar10.akamaster",
    "simulator": options.simulator or f"small_simulator_{options.norm}_cifar10.bundled",
    "autoencoder": "small_autoencoder_cifar10.bundled",
}
outcomes = run_attack(
    Job(
        attack=attack,
        threat=threat,
        target=Local(classifier),
        classes=10,
        images=first_correct(Local(classifier, pass_size=100), test_set, 100 if threat.targeted else 200, device),
        budget=PUBLISHED_BUDGET,
        counting=options.counting,
        networks={role: get_model(networks[role]).load(device).classifier for role in attack.traits.networks},
        device=device,
    )
)

figures = summarise(outcomes)
for metric in (SUCCESS, MEAN, MEDIAN):
    print(f"{metric.title}: {metric.ours(figures)} ({metric.interval(figures)})")
print(f"Avg. calls: {figures.mean_calls}")
print(f"Rejected claims: {sum(outcome.rejection is not None for outcome in outcomes)}")
