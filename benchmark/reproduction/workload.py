"""What a cell will cost, if it takes as many queries as the paper's did."""

from dataclasses import dataclass
from functools import cache

import torch

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reproduction.columns import load_column
from querybench.benchmark.reproduction.graded_models import GradedModel
from querybench.benchmark.reproduction.planning import attack_of
from querybench.benchmark.training import costs
from querybench.methods.attacks.bandits import PROBES, Bandits
from querybench.methods.attacks.meta import MetaAttack
from querybench.methods.attacks.simulator import Simulator
from querybench.methods.attacks.simulator_controls import SimulatorSchedule
from querybench.models.datasets import DATASETS

BACKWARD = 3  # a pass with its gradient, in forward passes
UNPUBLISHED_QUERIES = 1_000  # a guess, for the studies' cells and added ones
CRAFTING_STEPS = 120  # the most that a transfer attack takes
PRGF_STEP = 12  # queries; it takes 2 to 62


@dataclass(frozen=True)
class Work:
    """For each image, on average."""

    queries: float
    calls: float
    own_passes: float  # forward passes of the attack's own network


def expected_work(cell: Cell, budget: int) -> Work:
    attack, published = attack_of(cell), cell.published
    if "substitute" in attack.traits.networks:
        return Work(1, 1, BACKWARD * CRAFTING_STEPS)
    if isinstance(attack, SimulatorSchedule):
        budget = min(budget, PROBES * attack.max_steps // attack.interval)
    share, mean = (published.success_rate / 100, published.mean_queries or 0) if published else (1, UNPUBLISHED_QUERIES)
    queries = share * min(mean, budget) + (1 - share) * budget
    if isinstance(attack, SimulatorSchedule):
        tuning = BACKWARD * sum(attack.later_tuning_steps) / 2 * attack.probes if isinstance(attack, Simulator) else 0
        rounds = queries / PROBES
        return Work(queries, queries + attack.interval * rounds, (PROBES * (attack.interval - 1) + tuning) * rounds)
    if isinstance(attack, MetaAttack):
        rounds = queries / (attack.interval + attack.pixels)
        return Work(queries, queries, (attack.interval + BACKWARD * attack.tuning_steps) * rounds)
    checks = queries / PROBES if isinstance(attack, Bandits) else 0
    return Work(queries, queries + checks, BACKWARD * queries / PRGF_STEP)


def seconds_per_image(cell: Cell, models: dict[str, GradedModel], budget: int, device: torch.device) -> float:
    """At the speed of its networks, by role, on this device. Thin passes and the attack's arithmetic are left out."""
    work = expected_work(cell, budget)
    seconds = {role: costs.seconds_per_image(each.model.name, device, backward=False) for role, each in models.items()}
    per_call = seconds.pop("target", 0)
    if cell.model_source:
        per_call += _own_seconds(cell.model_source, cell.dataset, device)
    return work.calls * per_call + work.own_passes * sum(seconds.values())


@cache
def _own_seconds(source: str, dataset: str, device: torch.device) -> float:
    network = load_column(source, dataset, device).network
    images = torch.full((costs.FULL_BATCH[device.type], *DATASETS[dataset].shape), 0.5, device=device)
    generators = [torch.Generator(device)] * len(images)
    return costs.seconds_of(lambda: network(images, generators), device, backward=False) / len(images)
