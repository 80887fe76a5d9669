"""The Simulators and auto-encoders of the Simulator Attack paper.

Those named `no_resnet` are for the defended targets, which are ResNets, and learn from the rest of the pool.
"""

from dataclasses import replace
from functools import partial

from querybench.models.architectures.autoencoder import autoencoder, autoencoder_key
from querybench.models.architectures.torchvision_cifar import resnet34, resnet34_key
from querybench.models.classifier import NO_PREPROCESSING
from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.tiny_imagenet import TINY_IMAGENET
from querybench.models.entries import register_with_authors, trainable_model, without_resnets
from querybench.models.registry import register_model
from querybench.models.training.recipe import AutoencoderRecipe, SimulatorRecipe
from querybench.models.weights import AuthorsFile, Untrained
from querybench.models.zoo import simulator_paper, tiny_imagenet


def _simulator(dataset: Dataset, recipe: SimulatorRecipe, *, resnets: bool = True) -> None:
    model = trainable_model(
        f"simulator_{recipe.norm}_{recipe.goal}{'' if resnets else '_no_resnet'}",
        f"Simulator (ResNet-34), {recipe.norm}, {recipe.goal}{'' if resnets else ', without ResNets'}",
        dataset,
        partial(resnet34, dataset.classes, cifar_stem=dataset is not TINY_IMAGENET),
        recipe if resnets else without_resnets(recipe),
        NO_PREPROCESSING,
    )
    goal = "targeted_attack_random" if recipe.goal == "targeted" else "untargeted_attack"
    pattern = (
        f"meta_simulator/2Q_DISTILLATION@{dataset.title}@TRAIN_I_TEST_II@model_resnet34@loss_mse"
        f"@dataloss_cw_{recipe.norm}_{goal}@*inner_lr_0.01{'' if resnets else '@without_resnet'}.pth.tar"
    )
    register_with_authors(model, AuthorsFile(pattern, resnet34_key, 4.6 if recipe.norm == "l2" else None))


def _autoencoder(dataset: Dataset, recipe: AutoencoderRecipe, *, resnets: bool = True) -> None:
    model = trainable_model(
        f"autoencoder{'' if resnets else '_no_resnet'}",
        f"Meta Attack's auto-encoder{'' if resnets else ', without ResNets'}",
        dataset,
        autoencoder,
        recipe if resnets else without_resnets(recipe),
        NO_PREPROCESSING,
    )
    pattern = f"meta_grad_regression/{dataset.title}{'' if resnets else '_without_resnet'}.pth.tar"
    register_with_authors(model, AuthorsFile(pattern, autoencoder_key))


CIFAR_RECIPE = SimulatorRecipe(pool=simulator_paper.POOL, norm="linf", goal="untargeted")
# A task is four times as large, so a round holds a quarter as many.
TINY_RECIPE = replace(CIFAR_RECIPE, pool=tiny_imagenet.POOL, images_per_attack=25)

for dataset, recipe in ((CIFAR10, CIFAR_RECIPE), (CIFAR100, CIFAR_RECIPE), (TINY_IMAGENET, TINY_RECIPE)):
    for norm in ("l2", "linf"):
        for goal in ("untargeted", "targeted"):
            _simulator(dataset, replace(recipe, norm=norm, goal=goal))
    _simulator(dataset, recipe, resnets=False)
    for resnets in (True, False):
        _autoencoder(dataset, AutoencoderRecipe(pool=recipe.pool), resnets=resnets)

# The controls of Table 2. The vanilla Simulator sees as many tasks as a meta-trained one.
vanilla = trainable_model(
    "vanilla_simulator",
    "vanilla Simulator (ResNet-34)",
    CIFAR10,
    partial(resnet34, CIFAR10.classes),
    replace(CIFAR_RECIPE, norm="l2", steps=90_000, tasks_per_step=1, inner_steps=0, weight_decay=1e-4),
    NO_PREPROCESSING,
)
register_model(vanilla)
register_model(
    replace(vanilla, name="random_simulator_cifar10", title="untrained ResNet-34", weights=Untrained(vanilla.build))
)
