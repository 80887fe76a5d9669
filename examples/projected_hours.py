"""Projects the GPU-hours of the Simulator Attack paper's tables, from their published counts and the networks' sizes.

python examples/projected_hours.py [TFLOP/s]
"""

import sys
from collections import Counter
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from querybench.benchmark.papers.cell import PUBLISHED_BUDGET, PUBLISHED_IMAGES
from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.reproduction.planning import attack_of
from querybench.benchmark.reproduction.presets import networks_of
from querybench.models.datasets import DATASETS
from querybench.models.registry import get_model

RATE = 1e12 * float(sys.argv[1] if sys.argv[1:] else 20)
BACKWARD = 3  # a pass with its gradient, in forward passes


@cache
def flops(network: str, dataset: str) -> int:
    classifier = get_model(f"{network}_{dataset}").untrained().eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        classifier(torch.zeros(1, *DATASETS[dataset].shape))
    return counter.get_total_flops()


calls, work = Counter(), Counter()
for cell in simulator_cells():
    attack, share = attack_of(cell), cell.published.success_rate / 100
    budget = 2 * attack.max_steps / attack.interval if cell.attack.startswith("simulator") else PUBLISHED_BUDGET
    asked = queries = share * cell.published.mean_queries + (1 - share) * min(budget, PUBLISHED_BUDGET)
    own = 0.0  # forward passes of the attack's own network
    if cell.attack == "bandits":
        asked = 1.5 * queries
    elif cell.attack == "prgf":
        own = BACKWARD * queries / 12  # A step takes 2 to 62 queries.
    elif cell.attack == "meta":
        own = (attack.interval + BACKWARD * attack.tuning_steps) * queries / (attack.interval + attack.pixels)
    elif cell.attack.startswith("simulator"):
        asked += attack.interval * queries / 2
        tuning = BACKWARD * sum(attack.later_tuning_steps) / 2 * attack.probes
        own = (2 * (attack.interval - 1) + tuning) * queries / 2
    target, *others = (flops(network, cell.dataset) for network in networks_of(cell).values())
    calls[cell.table] += PUBLISHED_IMAGES * asked
    work[cell.table] += PUBLISHED_IMAGES * (asked * target + own * sum(others))

for table in work:
    print(f"{table}: {calls[table] / 1e6:,.1f} million calls, {work[table] / RATE / 3600:,.1f} hours")
