"""Our query counts beside those of the Simulator Attack's authors' own code, on the same images and networks.

python examples/authors_counts.py [ROW ...]

authors_counts.csv has their count for each image, by its position in CIFAR-10's test set, and nothing for a failure.
It comes from github.com/machanic/SimulatorAttack at 94d9163, unmodified, on a CPU, with the settings of 39b36e0. The
attacks are untargeted, the images are the first 150 that the target gets right, and each side has noise of its own.
"""

import csv
import sys
from functools import cache
from pathlib import Path

import numpy as np
from tabulate import tabulate

from querybench.benchmark.analysis.estimates import CONFIDENCE, standard_error, t_quantile
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.registry import get_attack
from querybench.methods.targets.compiling import compiled_target
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON
from querybench.models.datasets import DATASETS
from querybench.models.registry import get_model

BUDGET = 2_000
NETWORKS = {"target": "wrn10", "surrogate": "resnet8", "simulator": "small_simulator_l2"}

with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
    THEIRS = {int(line.pop("image")): line for line in csv.DictReader(file)}
ROWS = list(THEIRS[0])


@cache
def load(role):
    return get_model(f"{NETWORKS[role]}_cifar10.bundled").load()


def both_counts(row, images):
    """Theirs and ours, for each of the images that they attacked. A failure is infinite."""
    name, norm = row.split("-")
    threat = Threat(norm, "untargeted", PUBLISHED_EPSILON[norm])
    attack = get_attack(name).as_published("cifar10", threat).as_released()
    job = Job(
        attack=attack,
        threat=threat,
        target=compiled_target(Local(load("target").classifier), images.pixels[:1], load("target").checksum),
        classes=10,
        images=images[[image in THEIRS for image in images.ids.tolist()]],
        budget=BUDGET,
        counting="paper",
        networks={role: load(role).classifier for role in attack.traits.networks},
    )
    outcomes = run_attack(job)
    theirs = [float(THEIRS[outcome.image][row] or np.inf) for outcome in outcomes]
    return np.array(theirs), np.array([outcome.queries if outcome.success else np.inf for outcome in outcomes])


def paired_ratio(theirs, ours, confidence=CONFIDENCE):
    """The geometric mean of ours ÷ theirs, between the ends of its t interval. A failure costs the budget."""
    logarithms = np.log(ours.clip(max=BUDGET) / theirs.clip(max=BUDGET))
    reach = t_quantile(len(logarithms), confidence) * standard_error(logarithms)
    return np.exp(logarithms.mean() + np.array([-reach, 0, reach]))


def compare(row, images):
    sides = both_counts(row, images)
    successes, (low, ratio, high) = [counts[np.isfinite(counts)] for counts in sides], paired_ratio(*sides)
    return {
        "Theirs / ours": row,
        "Success %": " / ".join(f"{100 * np.isfinite(counts).mean():.1f}" for counts in sides),
        "Mean": " / ".join(f"{np.mean(counts):.0f}" for counts in successes),
        "Median": " / ".join(f"{np.median(counts):.0f}" for counts in successes),
        "Ours ÷ theirs (95 %)": f"{ratio:.2f} ({low:.2f} to {high:.2f})",
    }


if __name__ == "__main__":
    test_set = DATASETS["cifar10"].load("test")
    print(tabulate([compare(row, test_set) for row in sys.argv[1:] or ROWS], "keys", "github"))
