"""Yerlan Idelbayev's CIFAR-10 ResNets (akamaster/pytorch_resnet_cifar10)."""

from functools import partial

from querybench.models.architectures.resnet import PaddingShortcut, cifar_resnet
from querybench.models.classifier import Preprocessing
from querybench.models.registry import Model, register_model
from querybench.models.weights import PublicFile

FOLDER = (
    "https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/"
    "d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models"
)

for depth, sha256, clean_accuracy in [
    (20, "12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8", 91.73),
    (56, "4bfd97631478d6b638d2764fd2baff3edb1d7d82252d54439343b6596b9b5367", 93.39),
]:
    register_model(
        Model(
            name=f"resnet{depth}_cifar10.akamaster",
            title=f"ResNet-{depth}",
            dataset="cifar10",
            build=partial(cifar_resnet, 10, depth=depth, shortcut=PaddingShortcut),
            preprocessing=Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
            weights=PublicFile(
                f"{FOLDER}/resnet{depth}-{sha256[:8]}.th",
                f"sha256:{sha256}",
                rename=lambda key: key.replace("linear.", "fc."),
            ),
            licence="BSD-2-Clause",
            clean_accuracy=clean_accuracy,
        )
    )
