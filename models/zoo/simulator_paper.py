"""The CIFAR targets and the surrogate of the Simulator Attack paper.

`NAME.authors` loads the authors' checkpoint, and `NAME` the result of `querybench train NAME`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from querybench.models.architectures.gdas import GDAS
from querybench.models.architectures.pyramidnet import PyramidNet
from querybench.models.architectures.resnet import cifar_resnet
from querybench.models.architectures.wrn import WideResNet
from querybench.models.classifier import CIFAR_PREPROCESSING, Preprocessing
from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.registry import Model, register_model
from querybench.models.training.recipe import CosineDecay, Recipe, StepDecay
from querybench.models.training.trained_weights import Trained
from querybench.models.weights import AuthorsFile

# Table 14 of the paper.
WRN_RECIPE = Recipe(epochs=200, schedule=StepDecay((60, 120, 160), 0.2), weight_decay=5e-4)
RESNET_RECIPE = Recipe(epochs=164, schedule=StepDecay((81, 122), 0.1), weight_decay=1e-4)


def _register(
    short_name: str,
    title: str,
    network: Callable[[int], nn.Module],
    recipe: Recipe,
    *,
    authors_folder: str,
    preprocessing: Preprocessing = CIFAR_PREPROCESSING,
) -> None:
    for dataset in (CIFAR10, CIFAR100):
        name = f"{short_name}_{dataset.name}"
        model = Model(
            name=name,
            title=title,
            dataset=dataset.name,
            build=partial(network, dataset.classes),
            preprocessing=preprocessing,
            weights=Trained(name, recipe),
            licence="MIT",
        )
        register_model(model)
        path = f"train_pytorch_model/real_image_model/{dataset.title}-pretrained/{authors_folder}/checkpoint.pth.tar"
        register_model(replace(model, name=f"{name}.authors", weights=AuthorsFile(path), licence="unknown"))


_register(
    "wrn28",
    "WRN-28-10",
    partial(WideResNet, depth=28, widen=10, dropout=0.3),
    WRN_RECIPE,
    authors_folder="WRN-28-10-drop",
)
_register(
    "wrn40",
    "WRN-40-10",
    partial(WideResNet, depth=40, widen=10, dropout=0.3),
    WRN_RECIPE,
    authors_folder="WRN-40-10-drop",
)
_register("resnet110", "ResNet-110", partial(cifar_resnet, depth=110), RESNET_RECIPE, authors_folder="resnet-110")

# The paper gives no recipe for the last two, so these are our choice.
_register(
    "pyramidnet272",
    "PyramidNet-272",
    partial(PyramidNet, depth=272, alpha=200),
    Recipe(epochs=300, schedule=StepDecay((150, 225), 0.1), weight_decay=1e-4),
    authors_folder="pyramidnet272",
    preprocessing=Preprocessing(mean=(0.49139968, 0.48215841, 0.44653091), std=(0.24703223, 0.24348513, 0.26158784)),
)
_register(
    "gdas",
    "GDAS",
    partial(GDAS, cells=20, width=36, reductions=(6, 13)),
    Recipe(epochs=300, schedule=CosineDecay(), learning_rate=0.025, weight_decay=3e-4, batch_size=96),
    authors_folder="gdas",
    preprocessing=Preprocessing(mean=(125.3 / 255, 123.0 / 255, 113.9 / 255), std=(63.0 / 255, 62.1 / 255, 66.7 / 255)),
)
