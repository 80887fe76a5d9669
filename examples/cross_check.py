"""Attacks a public ResNet-20 from Python. docs/attacks.md compares the figures with another implementation's.

    python examples/cross_check.py bandits linf [targeted]
"""

import argparse

from querybench.benchmark.cells import EPSILON, PUBLISHED_BUDGET
from querybench.benchmark.devices import choose_device
from querybench.benchmark.estimates import summarise
from querybench.benchmark.reports.figures import METRICS
from querybench.benchmark.runner import Job, run_attack
from querybench.benchmark.screening import first_correct
from querybench.methods.registry import get_attack
from querybench.methods.target import Target
from querybench.methods.threat import Threat
from querybench.models.datasets import DATASETS
from querybench.models.registry import get_model

parser = argparse.ArgumentParser()
parser.add_argument("attack")
parser.add_argument("norm", choices=list(EPSILON))
parser.add_argument("goal", nargs="?", choices=["untargeted", "targeted"], default="untargeted")
options = parser.parse_args()

device = choose_device("cpu")
threat = Threat(options.norm, options.goal, EPSILON[options.norm])
classifier = get_model("resnet20_cifar10.akamaster").load(device).classifier
test_set = DATASETS["cifar10"].load("test")
outcomes = run_attack(
    Job(
        attack=get_attack(options.attack).as_published("cifar10", threat),
        threat=threat,
        classifier=classifier,
        classes=10,
        images=first_correct(Target(classifier, 100), test_set, 100 if threat.targeted else 200, device),
        budget=PUBLISHED_BUDGET,
        counting="paper",
        networks={"surrogate": get_model("resnet56_cifar10.akamaster").load(device).classifier},
        device=device,
    )
)

figures = summarise(outcomes)
for metric in METRICS:
    print(f"{metric.title}: {metric.ours(figures)} ({metric.interval(figures)})")
print(f"Avg. calls: {figures.mean_calls}")
print(f"Rejected claims: {sum(outcome.rejection is not None for outcome in outcomes)}")
