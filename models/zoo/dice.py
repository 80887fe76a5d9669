"""The DenseNet-BC-100-12 checkpoints of Sun and Li's DICE (deeplearning-wisc/dice)."""

import re
from functools import partial

from querybench.models.architectures.densenet import densenet
from querybench.models.classifier import CIFAR_PREPROCESSING
from querybench.models.datasets.cifar import CIFAR10, CIFAR100
from querybench.models.registry import Model, register_model
from querybench.models.weights import PublicFile

FOLDER = "https://raw.githubusercontent.com/deeplearning-wisc/dice/8acfb8d52eee997a7bf6f9d17ff5363fd91ba47b/checkpoints"


def dice_key(key: str) -> str:
    return re.sub(r"^bn1\.", "bn.", re.sub(r"^block(\d)\.layer\.", r"dense\1.", key))


for dataset, sha256, clean_accuracy in [
    (CIFAR10, "deaefd082911a1c6c92aacdcfecf03c71b932acc5c08b779c85c44eccdc0c817", 94.6),
    (CIFAR100, "56cbe261c2612976e11aedcbd60ba00766e8c01c78f96c3f18ff561ead804d47", 75.55),
]:
    register_model(
        Model(
            name=f"densenet100_{dataset.name}.dice",
            title="DenseNet-BC-100-12",
            dataset=dataset.name,
            build=partial(densenet, dataset.classes, depth=100, growth=12),
            preprocessing=CIFAR_PREPROCESSING,
            weights=PublicFile(
                f"{FOLDER}/{dataset.title}/densenet/checkpoint_100.pth.tar",
                f"sha256:{sha256}",
                rename=dice_key,
                file_name=f"densenet100-{dataset.name}.pth.tar",
            ),
            licence="MIT",
            clean_accuracy=clean_accuracy,
        )
    )
