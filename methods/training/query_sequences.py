"""The Simulator's tasks: the queries of Bandits attacks on the pool, with the pool's answers.

Tasks are made from a seed when they are needed, a round at a time, and are never stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from querybench.methods.attack import Batch
from querybench.methods.attacks.bandits import PROBES, Bandits
from querybench.methods.oracle import Budget, Oracle
from querybench.methods.randomness import Noise, seeded_generator
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.training.recipe import SimulatorRecipe


@dataclass(frozen=True)
class Task:
    probes: Tensor  # (pairs, 2, C, H, W)
    logits: Tensor  # (pairs, 2, classes)

    def __getitem__(self, pairs: slice) -> "Task":
        return Task(self.probes[pairs], self.logits[pairs])

    def to(self, device: torch.device) -> "Task":
        return Task(self.probes.to(device), self.logits.to(device))


def make_tasks(
    recipe: SimulatorRecipe, pool: Sequence[nn.Module], images: Images, classes: int, *, per_network: int, seed: int
) -> list[Task]:
    """Attack `per_network` random images with each network. The tasks are returned on the CPU."""
    tasks = []
    with true_float32(images.pixels.device):
        for number, network in enumerate(pool):
            tasks += _attack(recipe, *_draw_batch(recipe, network, images, classes, per_network, seed, number))
    return tasks


def _draw_batch(
    recipe: SimulatorRecipe, network: nn.Module, images: Images, classes: int, count: int, seed: int, number: int
) -> tuple[Batch, int]:
    device, generator = images.pixels.device, seeded_generator(seed, "tasks", number)
    chosen = images[torch.randint(len(images), (count,), generator=generator)]
    mirrored = (torch.rand(count, 1, 1, 1, generator=generator) < 0.5).to(device)
    clean = to_unit_range(torch.where(mirrored, chosen.pixels.flip(3), chosen.pixels))
    # Targeted tasks aim at random classes, although the attack always aims at the next one.
    others = (chosen.labels + torch.randint(1, classes, (count,), generator=generator).to(device)) % classes
    steps = int(torch.randint(recipe.attack_steps[0], recipe.attack_steps[1] + 1, (), generator=generator))
    rows = torch.arange(count, device=device)
    budget = Budget.open(count, PROBES * steps, "paper")
    batch = Batch(
        clean=clean,
        classes=others if recipe.goal == "targeted" else chosen.labels,
        origin=clean,
        steps=torch.zeros_like(rows),
        threat=Threat(recipe.norm, recipe.goal, PUBLISHED_EPSILON[recipe.norm]),
        oracle=Oracle(Local(network, pass_size=recipe.images_per_attack).asking(), classes, budget, rows, "scores"),
        noise=Noise([seeded_generator(seed, f"tasks {number}", row, device) for row in range(count)], clean.shape[1:]),
        networks={},
    )
    return batch, steps


def _attack(recipe: SimulatorRecipe, batch: Batch, steps: int) -> list[Task]:
    """As in the authors' code, the attack goes on after it has succeeded, and its last pairs are kept."""
    bandits = Bandits.as_published("", batch.threat)
    state, kept_probes, kept_logits = bandits.start(batch), [], []
    for steps_left in range(steps, 0, -1):
        exploration, probes = bandits.draw_probes(batch, state)
        logits = batch.oracle.scores(probes)
        bandits.move(batch, state, exploration, logits)
        if steps_left <= recipe.pairs:
            kept_probes.append(probes.cpu())
            kept_logits.append(logits.cpu())
    return list(map(Task, torch.stack(kept_probes, 1), torch.stack(kept_logits, 1)))
