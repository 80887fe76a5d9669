"""Runs any recipe."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.training.extraction.extract import extract_substitute
from querybench.methods.training.adversarial import teach_adversarially
from querybench.methods.training.autoencoder import teach_autoencoder
from querybench.methods.training.simulator import teach_simulator
from querybench.models.registry import Model
from querybench.models.training.brief import teach_briefly
from querybench.models.training.codec import teach_codec
from querybench.models.training.logistic import teach_logistic
from querybench.models.training.loop import Lesson
from querybench.models.training.prototypes import teach_prototypes
from querybench.models.training.recipe import (
    AdversarialRecipe,
    AutoencoderRecipe,
    BriefRecipe,
    ClassifierRecipe,
    CodecRecipe,
    DistilledRecipe,
    LogisticRecipe,
    PrototypeRecipe,
    Recipe,
    SimulatorRecipe,
    StealingRecipe,
)
from querybench.models.training.supervised import teach_classifier
from querybench.models.training.trainer import Course, Training

TRAINERS: dict[type[Recipe], Callable[[Any, Course], Lesson]] = {
    ClassifierRecipe: teach_classifier,
    BriefRecipe: teach_briefly,
    DistilledRecipe: teach_briefly,
    AdversarialRecipe: teach_adversarially,
    PrototypeRecipe: teach_prototypes,
    CodecRecipe: teach_codec,
    LogisticRecipe: teach_logistic,
    SimulatorRecipe: teach_simulator,
    AutoencoderRecipe: teach_autoencoder,
}


def train(training: Training, pool: Sequence[Model], device: torch.device, *, stand_in: bool) -> None:
    """`stand_in` says that the pool is not the recipe's own."""
    loaded, recipe = [member.load(device) for member in pool], training.weights.recipe
    if isinstance(recipe, StealingRecipe):
        work = partial(extract_substitute, training, loaded[0], device, stand_in=stand_in)
    else:
        work = partial(training.run, TRAINERS[type(recipe)], device, loaded, stand_in=stand_in)
    with explaining_memory("Stop other work on it, or use a larger GPU. The same command goes on from its checkpoint."):
        training.once(loaded, work)
