"""Substitutes that replay steals from the DaST paper's targets, and from their stand-ins of the quick preset."""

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
    return ReplayRecipe(access=access, push=0.25 if channels == 1 else 8 / 255, pool=(pool,))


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
