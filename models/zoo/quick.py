"""Small members of the paper's families, for the quick preset. `bundled/README.md` is their model card."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from querybench.models.architectures.gdas import GDAS
from querybench.models.architectures.pyramidnet import PyramidNet
from querybench.models.architectures.resnet import cifar_resnet
from querybench.models.architectures.wrn import WideResNet
from querybench.models.classifier import CIFAR_PREPROCESSING
from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.registry import Model, register_model
from querybench.models.training.recipe import OneCycle, Recipe
from querybench.models.training.trained_weights import Bundled, Trained

RECIPE = Recipe(
    epochs=12,
    schedule=OneCycle(),
    learning_rate=0.2,
    nesterov=True,
    weight_decay=5e-4,
    max_shift=2,
    stored_as_half=True,
)

NETWORKS: dict[str, tuple[str, Callable[..., nn.Module]]] = {
    "wrn10": ("WRN-10-2", partial(WideResNet, depth=10, widen=2)),
    "resnet8": ("ResNet-8, double width", partial(cifar_resnet, depth=8, width=32)),
    "pyramidnet11": ("PyramidNet-11", partial(PyramidNet, depth=11, alpha=48)),
    "gdas4": ("GDAS, 4 cells", partial(GDAS, cells=4, width=16, reductions=(0, 2))),
    "wrn16": ("WRN-16-1.5", partial(WideResNet, depth=16, widen=1.5)),
}

# The SHA-256 and the test accuracy of each bundled file.
BUNDLED_FILES: dict[str, tuple[str, float]] = {
    "resnet8_cifar10": ("d54cf012216d2130ccb16b07fe13f0af7237b56647a7287f962d09c6dede1863", 85.45),
    "wrn10_cifar10": ("33623e0d5ca3c778ac0dc423ca849dab2f3ce808b08637a3dfbe836e03f0dfeb", 85.1),
}

for dataset in (CIFAR10, CIFAR100):
    for short_name, (title, network) in NETWORKS.items():
        name = f"{short_name}_{dataset.name}"
        model = Model(
            name=name,
            title=title,
            dataset=dataset.name,
            # Halving the image in the stem quarters the work, which is what makes these models quick.
            build=partial(network, dataset.classes, stem_stride=2),
            preprocessing=CIFAR_PREPROCESSING,
            weights=Trained(name, RECIPE),
            licence="MIT",
        )
        register_model(model)
        checksum, clean_accuracy = BUNDLED_FILES.get(name, (None, None))
        register_model(
            replace(
                model,
                name=f"{name}.bundled",
                weights=Bundled(name, f"sha256:{checksum}"),
                clean_accuracy=clean_accuracy,
            )
        )
