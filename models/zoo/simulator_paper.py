"""The CIFAR networks of the Simulator Attack paper: its targets and its pool.

`NAME.authors` loads the authors' checkpoint, and `NAME` the result of `querybench train NAME`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from querybench.models.architectures.densenet import densenet
from querybench.models.architectures.gdas import GDAS, gdas_key
from querybench.models.architectures.plain import VGG19, alexnet, vgg
from querybench.models.architectures.preresnet import preresnet
from querybench.models.architectures.pyramidnet import PyramidNet
from querybench.models.architectures.resnet import cifar_resnet
from querybench.models.architectures.torchvision_cifar import resnext29, resnext29_key
from querybench.models.architectures.wrn import WideResNet
from querybench.models.classifier import CIFAR_PREPROCESSING, Preprocessing
from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.entries import register_with_authors, trainable_model
from querybench.models.training.recipe import (
    ClassifierRecipe,
    CosineDecay,
    Recipe,
    StepDecay,
)
from querybench.models.weights import AuthorsFile

# The schedules and weight decays of the paper's Table 14.
WRN_RECIPE = ClassifierRecipe(epochs=200, schedule=StepDecay((60, 120, 160), 0.2), weight_decay=5e-4)
SHORT_RECIPE = ClassifierRecipe(epochs=164, schedule=StepDecay((81, 122), 0.1), weight_decay=1e-4)
LONG_RECIPE = ClassifierRecipe(epochs=300, schedule=StepDecay((150, 225), 0.1), weight_decay=1e-4)

RESNET_DEPTHS = (20, 32, 44, 50, 56, 110, 1202)
POOL = (
    *("alexnet", "vgg19", "preresnet110", "densenet100", "densenet190", "resnext29_8x64d", "resnext29_16x64d"),
    *(f"resnet{depth}" for depth in RESNET_DEPTHS),
)


def _classifier(
    short_name: str,
    title: str,
    authors_folder: str,
    network: Callable[[int], nn.Module],
    recipe: Recipe,
    *,
    preprocessing: Preprocessing = CIFAR_PREPROCESSING,
    rename: Callable[[str], str | None] = str,
) -> None:
    for dataset in (CIFAR10, CIFAR100):
        model = trainable_model(short_name, title, dataset, partial(network, dataset.classes), recipe, preprocessing)
        pattern = f"real_image_model/{dataset.title}-pretrained/{authors_folder}/checkpoint.pth.tar"
        register_with_authors(model, AuthorsFile(pattern, rename))


for depth in (28, 40):
    wrn = partial(WideResNet, depth=depth, widen=10, dropout=0.3)
    _classifier(f"wrn{depth}", f"WRN-{depth}-10", f"WRN-{depth}-10-drop", wrn, WRN_RECIPE)
# The paper gives no recipe for these two targets, so theirs are our choice.
_classifier(
    "pyramidnet272",
    "PyramidNet-272",
    "pyramidnet272",
    partial(PyramidNet, depth=272, alpha=200),
    LONG_RECIPE,
    preprocessing=Preprocessing(mean=(0.49139968, 0.48215841, 0.44653091), std=(0.24703223, 0.24348513, 0.26158784)),
)
_classifier(
    "gdas",
    "GDAS",
    "gdas",
    partial(GDAS, cells=20, width=36, reductions=(6, 13)),
    ClassifierRecipe(epochs=300, schedule=CosineDecay(), learning_rate=0.025, weight_decay=3e-4, batch_size=96),
    preprocessing=Preprocessing(mean=(125.3 / 255, 123 / 255, 113.9 / 255), std=(63 / 255, 62.1 / 255, 66.7 / 255)),
    rename=gdas_key,
)

for depth in RESNET_DEPTHS:
    _classifier(
        f"resnet{depth}", f"ResNet-{depth}", f"resnet-{depth}", partial(cifar_resnet, depth=depth), SHORT_RECIPE
    )
_classifier("preresnet110", "PreResNet-110", "preresnet-110", partial(preresnet, depth=110), SHORT_RECIPE)
_classifier("alexnet", "AlexNet", "alexnet", alexnet, replace(SHORT_RECIPE, weight_decay=5e-4))
_classifier("vgg19", "VGG-19", "vgg19_bn", partial(vgg, layers=VGG19), replace(SHORT_RECIPE, weight_decay=5e-4))
for depth, growth, folder in ((100, 12, "densenet-bc-100-12"), (190, 40, "densenet-bc-L190-k40")):
    dense = partial(densenet, depth=depth, growth=growth)
    _classifier(f"densenet{depth}", f"DenseNet-BC-{depth}-{growth}", folder, dense, LONG_RECIPE)
for cardinality in (8, 16):
    _classifier(
        f"resnext29_{cardinality}x64d",
        f"ResNeXt-29 {cardinality}x64d",
        f"resnext-{cardinality}x64d",
        partial(resnext29, cardinality=cardinality),
        replace(LONG_RECIPE, weight_decay=5e-4),
        rename=resnext29_key,
    )
