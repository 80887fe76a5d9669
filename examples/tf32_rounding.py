"""Whether TF32 in the Simulator would change the Simulator Attack's cost. docs/scaling.md has the figures.

Each image is attacked twice with the same draws. The second time, the operands of the Simulator's matrix products are
rounded to TF32's ten bits, in its backward passes too. The target stays in float32.

python examples/tf32_rounding.py NORM IMAGES
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode

from querybench.benchmark.conformance.toys import by_image
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.catalogue import cells_by_name
from querybench.benchmark.reproduction.planning import planning
from querybench.methods.copies import Copies

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")  # The bundled Simulator has no convolution.
DROPPED_BITS = 13


def to_tf32(values):
    bits = values.view(torch.int32) + 2 ** (DROPPED_BITS - 1)
    return (bits & -(2**DROPPED_BITS)).view(torch.float32)


class Rounding(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket.__name__ in PRODUCTS:
            args = (*args[:-2], *map(to_tf32, args[-2:]))
        return operator(*args, **kwargs or {})


def rounded(method):
    def call(*args):
        with Rounding():
            return method(*args)

    return call


def queries(job):
    """A failure counts with all that it spent."""
    return np.array([outcome.queries for outcome in by_image(run_attack(job))])


norm, images = sys.argv[1], int(sys.argv[2])
options = RunSpec(preset="quick", device=torch.device("cpu"), out=Path("reports"), images=images)
with planning(options, print) as planner:
    job = planner.plan(cells_by_name()[f"table3-cifar10-{norm}-untargeted-simulator-wrn28"]).job
    exact = queries(job)
    with patch.multiple(Copies, predict=rounded(Copies.predict), fine_tune=rounded(Copies.fine_tune)):
        coarse = queries(job)


def change(before, after):
    return 100 * (after.mean() / before.mean() - 1)


low, high = stats.bootstrap((exact, coarse), change, paired=True, rng=0).confidence_interval
print(f"Mean queries: {exact.mean():.1f} in float32, {coarse.mean():.1f} in TF32.")
print(f"Change: {change(exact, coarse):+.1f} % ({low:+.1f} to {high:+.1f}).")
print(f"Images whose count changed: {(exact != coarse).sum()} of {images}.")
