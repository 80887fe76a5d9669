"""Chooses the networks that a recipe learns from."""

from collections.abc import Sequence

import torch

from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.graded_models import PUBLIC_CHECKPOINTS, GradedModel
from querybench.benchmark.reproduction.presets import PAPER
from querybench.benchmark.training.trainers import train
from querybench.models.errors import QuerybenchError
from querybench.models.registry import Model, all_models, get_model
from querybench.models.stand_ins import QUICK_STAND_INS
from querybench.models.training.recipe import ClassifierRecipe
from querybench.models.training.trainer import Training


def pool_member(network: str, dataset: str) -> GradedModel:
    """The bundled weights of a small network, or the best to be had of one of the paper's."""
    if "." in network:  # A full name, such as that of the ImageNet weights that a classifier starts from.
        return GradedModel(get_model(network), Grade.SAME_ARCHITECTURE)
    if bundled := all_models().get(f"{network}_{dataset}.bundled"):
        return GradedModel(bundled, Grade.SAME_ARCHITECTURE)
    return PAPER.best_model(network, dataset)


def choose_pool(training: Training, names: Sequence[str] = ()) -> list[GradedModel]:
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
    return [GradedModel(model, Grade.STAND_IN) for model in models]


def is_target(model: Model) -> bool:
    targets = {cell.target for cell in simulator_cells()}
    public = {PUBLIC_CHECKPOINTS[target][0] for target in targets & PUBLIC_CHECKPOINTS.keys()}
    small = {QUICK_STAND_INS[target] for target in targets}
    return model.name.partition(f"_{model.dataset}")[0] in targets | public | small


def train_on(training: Training, pool: list[GradedModel], device: torch.device) -> None:
    stand_in = any(member.grade is Grade.STAND_IN for member in pool)
    train(training, [member.model for member in pool], device, stand_in=stand_in)
