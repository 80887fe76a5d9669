"""Small TinyImageNet models for the quick preset. They are not bundled: `querybench prepare` trains them in minutes.

Each classifier is a bundled CIFAR-100 network that sees the image at half size, tuned on a few images of each class.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn
from torch.nn import functional

from querybench.models.architectures.patchnet import PatchNet
from querybench.models.classifier import CIFAR_PREPROCESSING, NO_PREPROCESSING, Preprocessing
from querybench.models.datasets.tiny_imagenet import TINY_IMAGENET
from querybench.models.defences.feature_distillation import FeatureDistillation
from querybench.models.entries import purified_model, trainable_model, without_resnets
from querybench.models.registry import Model, register_model, registered
from querybench.models.training.recipe import Recipe
from querybench.models.zoo import quick, quick_defended

CLASSES = TINY_IMAGENET.classes
IMAGES_PER_CLASS = 25
RECIPE = replace(quick.RECIPE, epochs=3, batch_size=50, max_shift=4)


def _register(
    short_name: str,
    title: str,
    build: Callable[[], nn.Module],
    recipe: Recipe,
    preprocessing: Preprocessing = CIFAR_PREPROCESSING,
) -> Model:
    recipe = replace(recipe, images_per_class=IMAGES_PER_CLASS)
    model = trainable_model(short_name, title, TINY_IMAGENET, build, recipe, preprocessing)
    register_model(model)
    return model


def _at_half_size(build: Callable[[int], nn.Module]) -> nn.Module:
    network = build(CLASSES)
    # A hook, unlike a layer, leaves the keys as they are in the CIFAR network.
    network.register_forward_pre_hook(lambda _, inputs: functional.avg_pool2d(inputs[0], 2))
    return network


for short_name, (title, network, cifar_recipe) in quick.CLASSIFIERS.items():
    tuning = replace(RECIPE, pool=(f"{short_name}_cifar100.bundled",), learning_rate=cifar_recipe.learning_rate / 4)
    _register(short_name, f"{title}, at half size", partial(_at_half_size, network), tuning)

twin = registered("wrn10_tinyimagenet")
adversarial = replace(quick_defended.ADVERSARIAL_RECIPE, pool=("wrn10",), epochs=2, batch_size=50)
_register("small_adv_train", f"{twin.title}, adversarially trained", twin.build, adversarial)
prototypes = replace(quick_defended.prototype_recipe(CLASSES), epochs=2, batch_size=50, conformity_batch_size=50)
_register(
    "small_pcl", f"{twin.title}, with PCL", partial(quick_defended.small_prototype_network, twin.build), prototypes
)
compression = replace(quick_defended.CODEC_RECIPE, batch_size=4)
codec = _register("small_codec", "small codec", quick_defended.CODEC, compression, NO_PREPROCESSING)
register_model(purified_model("small_comdefend", "a small ComDefend", codec, twin))
register_model(purified_model("small_feature_distillation", "Feature Distillation", FeatureDistillation, twin))

SIMULATOR = partial(PatchNet, CLASSES, side=TINY_IMAGENET.shape[-1])
SIMULATOR_RECIPE = replace(quick.SIMULATOR_RECIPE, norm="linf", steps=100, tasks_per_step=4)
for short_name, title, recipe in (
    ("small_simulator_l2", "l2, one for both goals", replace(SIMULATOR_RECIPE, norm="l2")),
    ("small_simulator_linf", "linf, one for both goals", SIMULATOR_RECIPE),
    ("small_simulator_linf_no_resnet", "linf, without ResNets", without_resnets(SIMULATOR_RECIPE)),
):
    _register(short_name, f"small Simulator, {title}", SIMULATOR, recipe)
AUTOENCODER_RECIPE = replace(quick.AUTOENCODER_RECIPE, steps=40, images_per_task=16)
for short_name, title, reptile in (
    ("small_autoencoder", "small auto-encoder", AUTOENCODER_RECIPE),
    ("small_autoencoder_no_resnet", "small auto-encoder, without ResNets", without_resnets(AUTOENCODER_RECIPE)),
):
    _register(short_name, title, quick.AUTOENCODER, reptile)
