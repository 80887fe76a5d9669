"""Measures the small defences against their undefended twin. models/bundled/README.md has the figures.

python examples/defence_strength.py cifar10
"""

import argparse

import torch

from querybench.benchmark.engine.audits import white_box_successes
from querybench.benchmark.engine.job import Job
from querybench.benchmark.papers.cell import DEFENCES
from querybench.benchmark.reproduction.presets import QUICK
from querybench.methods.registry import get_attack
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.methods.white_box import pgd_iterates
from querybench.models.classifier import accuracy
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images, to_unit_range

parser = argparse.ArgumentParser()
parser.add_argument("dataset", choices=list(DATASETS))
parser.add_argument("--images", type=int, default=300, help="how many test images PGD attacks")
options = parser.parse_args()

cpu, dataset, threat = torch.device("cpu"), DATASETS[options.dataset], Threat("linf", "untargeted", 8 / 255)
test_set = dataset.load("test")
sample = test_set[: options.images]
# The twin is the network that stands in for WRN-28.
models = {name: QUICK.graded_models(name, dataset.name)[0].model for name in ("wrn28", *DEFENCES)}
twin = models["wrn28"].load().classifier

clean = to_unit_range(sample.pixels)
*_, examples = pgd_iterates(twin, threat, clean, sample.labels, start=clean, steps=20, step_size=2 / 255)
print(f"Accuracy %: clean, on {len(test_set):,} images; under PGD-20 and on the twin's examples, on {len(sample):,}")
for model in models.values():
    classifier = model.load().classifier
    job = Job(
        attack=get_attack("bandits").as_published(dataset.name, threat),  # The white-box check never runs it.
        threat=threat,
        target=Local(classifier),
        classes=dataset.classes,
        images=sample,
        budget=0,
    )
    robust = 100 * (~white_box_successes(job)).float().mean()
    transferred = accuracy(classifier, Images(examples, sample.labels, sample.ids), cpu)
    print(f"{model.name}: {accuracy(classifier, test_set, cpu):.2f}, {robust:.1f}, {transferred:.1f}")
