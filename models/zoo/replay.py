"""Substitutes that replay steals from the DaST paper's targets, and from their stand-ins of the quick preset."""

from dataclasses import replace
from functools import partial
from typing import Literal

from querybench.models.architectures.student import student
from querybench.models.entries import trainable_model
from querybench.models.registry import register_model
from querybench.models.training.recipe import ReplayRecipe
from querybench.models.zoo.dast_paper import NETWORKS
from querybench.models.zoo.quick_dast import CENTRED

QUICK_TARGETS = {"medium": "quick_medium", "azure": "quick_azure", "vgg16": "vgg5"}
ACCESS: dict[str, Literal["scores", "labels"]] = {"p": "scores", "l": "labels"}


def replay_recipe(access: Literal["scores", "labels"], channels: int, pool: str) -> ReplayRecipe:
    """Drawings are pushed by the radius that is usual for their kind: digits or photographs."""
    recipe = ReplayRecipe(access=access, push=0.25 if channels == 1 else 8 / 255, pool=(pool,))
    if access == "scores":  # A step on colour images costs three times as much.
        return recipe if channels == 1 else replace(recipe, steps=3_000, queries_per_step=20)
    # A label tells little except near a boundary, and a long training learns the labels by heart.
    further = replace(recipe, push=1.4 * recipe.push, pushed_share=0.8, push_steps=3)
    return replace(further, steps=1_500, queries_per_step=40, weight_decay=0.2)


for target, stand_in in QUICK_TARGETS.items():
    dataset = NETWORKS[target][1]
    for prefix, pool in (("", f"dast_{target}"), ("quick_", stand_in)):
        for letter, access in ACCESS.items():
            register_model(
                trainable_model(
                    f"{prefix}replay_{letter}_vs_{target}",
                    f"student, by Replay-{letter.upper()}",
                    dataset,
                    partial(student, dataset.classes, channels=dataset.shape[0]),
                    replay_recipe(access, dataset.shape[0], pool),
                    CENTRED,
                    seed=1,
                )
            )
