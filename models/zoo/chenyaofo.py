"""Yaofo Chen's CIFAR ResNets (chenyaofo/pytorch-cifar-models), from the copies in robtad/DANS.

They have the blocks of the Simulator Attack's ResNet-50, with one fewer or one more in each stage.
"""

from functools import partial

from querybench.models.architectures.resnet import cifar_resnet
from querybench.models.classifier import CIFAR_PREPROCESSING, Preprocessing
from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.registry import Model, register_model
from querybench.models.weights import PublicFile

FOLDER = "https://raw.githubusercontent.com/robtad/DANS/e0f876e613add351e409cf6aae9bb4061ec9c5a2/models"
CIFAR100_PREPROCESSING = Preprocessing(mean=(0.507, 0.4865, 0.4409), std=(0.2673, 0.2564, 0.2761))

for dataset, depth, sha256 in [
    (CIFAR10, 44, "fe235e59808bd556f963389e632bf8b126d83823353e0ea0a71c3376a0caece4"),
    (CIFAR10, 56, "121838a9bcb81e5cc9033e292be0381f98147211f2d8e799164df17f7a8b924e"),
    (CIFAR100, 44, "466747de93dfc24d12769917f83c645d6c17182481c3b51e464d4baef352d1c6"),
    (CIFAR100, 56, "f7e590a0e2fe80795aaeb7c5c75f53bd1050a2161c8e53e523ce2835fffd52e2"),
]:
    register_model(
        Model(
            name=f"resnet{depth}_{dataset.name}.chenyaofo",
            title=f"ResNet-{depth}",
            dataset=dataset.name,
            build=partial(cifar_resnet, dataset.classes, depth=depth),
            preprocessing=CIFAR_PREPROCESSING if dataset is CIFAR10 else CIFAR100_PREPROCESSING,
            weights=PublicFile(f"{FOLDER}/{dataset.name}_resnet{depth}.pth", f"sha256:{sha256}"),
            licence="BSD-3-Clause",
        )
    )
