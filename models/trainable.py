"""The registry entry of a model that `querybench train` produces."""

from collections.abc import Callable

from torch import nn

from querybench.models.classifier import Preprocessing
from querybench.models.datasets.cifar import Cifar
from querybench.models.registry import Model
from querybench.models.training.recipe import ClassifierRecipe, Recipe
from querybench.models.training.trained_weights import Trained


def trainable_model(
    short_name: str,
    title: str,
    dataset: Cifar,
    build: Callable[[], nn.Module],
    recipe: Recipe,
    preprocessing: Preprocessing,
) -> Model:
    name = f"{short_name}_{dataset.name}"
    return Model(
        name=name,
        title=title,
        dataset=dataset.name,
        build=build,
        preprocessing=preprocessing,
        weights=Trained(name, recipe),
        licence="MIT",
        is_classifier=isinstance(recipe, ClassifierRecipe),
    )
