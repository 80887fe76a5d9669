"""The unpublished cells behind the paper's Figure 3: ℓ₂ attacks on WRN-28 and CIFAR-10, with one setting changed."""

from functools import cache
from typing import get_args

from querybench.benchmark.papers.cell import Cell
from querybench.methods.vocabulary import Goal

SWEEPS = {
    "interval": (3, 5, 10, 20, 50, 90),
    "warm_up": (5, 10, 20, 40, 60),
    "queue_length": (5, 10, 20, 40),
}
TRACE = ("traced_answers", 40)
TRACED_ATTACKS = ("simulator", "simulator_vanilla", "simulator_random_init")


def _cell(attack: str, goal: Goal, change: tuple[str, int]) -> Cell:
    return Cell(
        table="figure3",
        dataset="cifar10",
        norm="l2",
        goal=goal,
        attack=attack,
        target="wrn28",
        published=None,
        change=change,
    )


@cache
def ablation_cells() -> tuple[Cell, ...]:
    changes = [(setting, value) for setting, values in SWEEPS.items() for value in values]
    traced = [_cell(attack, "untargeted", TRACE) for attack in TRACED_ATTACKS]
    return *traced, *(_cell("simulator", goal, change) for goal in get_args(Goal) for change in changes)
