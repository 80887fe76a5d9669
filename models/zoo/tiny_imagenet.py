"""The TinyImageNet networks of the Simulator Attack paper. None of them normalises its input."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn
from torchvision import models

from querybench.models.architectures.imagenet_stem import VGG_LAYERS, resnext101, resnext101_key, vgg
from querybench.models.classifier import NO_PREPROCESSING
from querybench.models.datasets.tiny_imagenet import TINY_IMAGENET
from querybench.models.entries import register_with_authors, trainable_model
from querybench.models.training.recipe import ClassifierRecipe, StepDecay
from querybench.models.weights import AuthorsFile

CLASSES = TINY_IMAGENET.classes
RECIPE = ClassifierRecipe(
    epochs=300, schedule=StepDecay((100, 200), 0.1), learning_rate=1e-3, weight_decay=1e-4, batch_size=200, max_shift=0
)
VGGS = {f"vgg{depth}{suffix}": (depth, bool(suffix)) for depth in VGG_LAYERS for suffix in ("", "_bn")}
RESNETS = tuple(f"resnet{depth}" for depth in (18, 34, 50, 101, 152))
DENSENETS = tuple(f"densenet{depth}" for depth in (161, 169, 201))
POOL = (*VGGS, *RESNETS, *DENSENETS)


def _register(
    short_name: str, title: str, build: Callable[[], nn.Module], recipe: ClassifierRecipe, authors_file: AuthorsFile
) -> None:
    model = trainable_model(short_name, title, TINY_IMAGENET, build, recipe, NO_PREPROCESSING)
    register_with_authors(model, authors_file)


def _file(architecture: str, rename: Callable[[str], str] = str) -> AuthorsFile:
    return AuthorsFile(f"real_image_model/TinyImageNet@{architecture}@*.pth.tar", rename)


def _from_imagenet(name: str, title: str, build: Callable[[], nn.Module]) -> None:
    # timm hosts torchvision's ImageNet weights, which the authors started from.
    _register(name, title, build, replace(RECIPE, pool=(f"timm:{name}.tv_in1k",)), _file(name))


for name, (depth, batch_norm) in VGGS.items():
    title = f"VGG-{depth}{' with batch norm' if batch_norm else ''}"
    _from_imagenet(name, title, partial(vgg, CLASSES, depth=depth, batch_norm=batch_norm))
for name in (*RESNETS, "densenet121", *DENSENETS):
    title = name.replace("resnet", "ResNet-").replace("densenet", "DenseNet-")
    _from_imagenet(name, title, partial(models.get_model, name, num_classes=CLASSES))
# The authors' code trains these two from scratch.
for cardinality in (32, 64):
    _register(
        f"resnext101_{cardinality}x4d",
        f"ResNeXt-101 {cardinality}x4d",
        partial(resnext101, CLASSES, cardinality=cardinality),
        RECIPE,
        _file(f"resnext{cardinality}_4", resnext101_key),
    )
