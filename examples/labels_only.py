"""Rank the attacks on a registered model of which only the label is seen.

python examples/labels_only.py resnet20_cifar10.akamaster 100 10000 reports
"""

import sys

import torch

from querybench import attack
from querybench.methods.targets.compiling import fastest
from querybench.models.registry import get_model

name, images, budget, out = sys.argv[1:]
network = fastest(get_model(name).load().classifier, torch.zeros(1, 3, 32, 32))


def labels(pixels):
    return network(pixels).argmax(1)


labels.__name__ = name  # The pages name a model after its function.
attack(labels, get_model(name).dataset, "all", images=int(images), max_queries=int(budget), device="cpu", out=out)
