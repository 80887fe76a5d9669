"""Adam Dziedzic's adversarially trained ResNet-20s for CIFAR-10 (adam-dziedzic/bandlimited-cnns)."""

import re
from functools import partial

from querybench.models.architectures.resnet import PaddingShortcut, cifar_resnet
from querybench.models.classifier import NO_PREPROCESSING
from querybench.models.defences.noise_injection import NoiseInjected
from querybench.models.registry import Model, register_model
from querybench.models.weights import PublicFile

FOLDER = (
    "https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/"
    "81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save"
)
OUR_NAMES = {
    "conv_1_3x3": "conv1",
    "bn_1": "bn1",
    "stage_": "layer",
    "conv_a": "conv1",
    "conv_b": "conv2",
    "bn_a": "bn1",
    "bn_b": "bn2",
    "classifier": "fc",
}

resnet20 = partial(cifar_resnet, 10, depth=20, shortcut=partial(PaddingShortcut, centred=False))


def dziedzic_key(key: str) -> str:
    return re.sub("|".join(OUR_NAMES), lambda match: OUR_NAMES[match[0]], key)


for name, file, sha256 in [
    ("adv_resnet20", "adv_train.pth.tar", "9ecebaaa8649a3f8e541c7d1727d86915083e6fc3e22749be84c263df3ef018c"),
    (
        "adv100_resnet20",
        "cifar10_vanilla_resnet20_adv_train_100_iters_pgd_accuracy_83-690.pth.tar",
        "8ac2ef6cdee3d2a1a29f22e21dfde7d67ced2a6f1d86d74b1511ba473516f9c5",
    ),
]:
    register_model(
        Model(
            name=f"{name}_cifar10.dziedzic",
            title="ResNet-20, adversarially trained",
            dataset="cifar10",
            build=resnet20,
            preprocessing=NO_PREPROCESSING,
            weights=PublicFile(f"{FOLDER}/{file}", f"sha256:{sha256}", rename=dziedzic_key),
            licence="Apache-2.0",
        )
    )

register_model(
    Model(
        name="pni_resnet20_cifar10.dziedzic",
        title="ResNet-20 with Parametric Noise Injection",
        dataset="cifar10",
        build=lambda: NoiseInjected(resnet20()),
        preprocessing=NO_PREPROCESSING,
        weights=PublicFile(
            f"{FOLDER}/pni.pth.tar",
            "sha256:9cf9fdb29c7f10ff6a75c3e47d5b7aeca47ba98796ca4fe2f5dee82379d3321a",
            rename=lambda key: f"network.{dziedzic_key(key)}",
        ),
        licence="Apache-2.0",
        clean_accuracy=84.89,
    )
)
