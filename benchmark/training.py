"""Runs any recipe, with the pool that it learns from."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from querybench.benchmark.cells import simulator_cells
from querybench.benchmark.devices import explaining_memory
from querybench.benchmark.presets import PAPER, PUBLIC_CHECKPOINTS, QUICK_STAND_INS, Candidate, best_obtainable
from querybench.benchmark.records import Grade
from querybench.benchmark.stealing.theft import steal
from querybench.methods.training.adversarial import teach_adversarially
from querybench.methods.training.autoencoder import teach_autoencoder
from querybench.methods.training.simulator import teach_simulator
from querybench.models.errors import QuerybenchError
from querybench.models.registry import Model, all_models, get_model
from querybench.models.training.codec import teach_codec
from querybench.models.training.logistic import teach_logistic
from querybench.models.training.loop import Lesson
from querybench.models.training.prototypes import teach_prototypes
from querybench.models.training.recipe import (
    AdversarialRecipe,
    AutoencoderRecipe,
    ClassifierRecipe,
    CodecRecipe,
    LogisticRecipe,
    PrototypeRecipe,
    Recipe,
    SimulatorRecipe,
    SubstituteRecipe,
)
from querybench.models.training.supervised import teach_classifier
from querybench.models.training.trainer import Course, Training

TEACHERS: dict[type[Recipe], Callable[[Any, Course], Lesson]] = {
    ClassifierRecipe: teach_classifier,
    AdversarialRecipe: teach_adversarially,
    PrototypeRecipe: teach_prototypes,
    CodecRecipe: teach_codec,
    LogisticRecipe: teach_logistic,
    SimulatorRecipe: teach_simulator,
    AutoencoderRecipe: teach_autoencoder,
}


def pool_member(network: str, dataset: str) -> Candidate:
    """The bundled weights of a small network, or the best to be had of one of the paper's."""
    if "." in network:  # A full name, such as that of the ImageNet weights that a classifier starts from.
        return Candidate(get_model(network), Grade.SAME_ARCHITECTURE)
    if bundled := all_models().get(f"{network}_{dataset}.bundled"):
        return Candidate(bundled, Grade.SAME_ARCHITECTURE)
    return best_obtainable(PAPER.candidates(network, dataset))


def choose_pool(training: Training, names: Sequence[str] = ()) -> list[Candidate]:
    """The recipe's pool, or the models in `names` as a stand-in for it."""
    if not names:
        return [pool_member(network, training.dataset) for network in training.weights.recipe.pool]
    if not training.weights.recipe.pool:
        raise QuerybenchError(f"{training.model.name} does not learn from a pool. Leave out --pool.")
    if training.model.is_classifier and len(names) > 1:
        raise QuerybenchError(f"{training.model.name} learns from a single network. Name only one with --pool.")
    models = [get_model(name) for name in names]
    # A classifier only starts from its pool's weights, so any network that fits will do.
    for model in () if isinstance(training.weights.recipe, ClassifierRecipe) else models:
        if model.dataset != training.dataset or not model.is_classifier:
            raise QuerybenchError(f"{model.name} is not a {training.dataset} classifier. Take it out of --pool.")
        if is_target(model) and not training.model.is_classifier:
            raise QuerybenchError(f"{model.name} is a target, which a pool must never hold. Take it out of --pool.")
    return [Candidate(model, Grade.STAND_IN) for model in models]


def is_target(model: Model) -> bool:
    targets = {cell.target for cell in simulator_cells()}
    public = {PUBLIC_CHECKPOINTS[target][0] for target in targets & PUBLIC_CHECKPOINTS.keys()}
    small = {QUICK_STAND_INS[target] for target in targets}
    return model.name.partition(f"_{model.dataset}")[0] in targets | public | small


def train(training: Training, pool: list[Candidate], device: torch.device) -> None:
    loaded, recipe = [member.model.load(device) for member in pool], training.weights.recipe
    stand_in = any(member.grade is Grade.STAND_IN for member in pool)
    if isinstance(recipe, SubstituteRecipe):
        work = partial(steal, training, loaded[0], device, stand_in=stand_in)
    else:
        work = partial(training.run, TEACHERS[type(recipe)], device, loaded, stand_in=stand_in)
    with explaining_memory("Stop other work on it, or use a larger GPU. The same command goes on from its checkpoint."):
        training.once(loaded, work)
