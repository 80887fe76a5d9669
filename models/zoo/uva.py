"""The GoogLeNet of Phillip Lippe's tutorials at the University of Amsterdam (phlippe/saved_models)."""

from dataclasses import replace
from functools import partial

from querybench.models.architectures.googlenet import googlenet
from querybench.models.classifier import CIFAR_PREPROCESSING
from querybench.models.registry import Model, register_model
from querybench.models.weights import PublicFile

FOLDER = "https://raw.githubusercontent.com/phlippe/saved_models/e38faed1ab83a593d2c90098ea563d32287fc80f/tutorial5"

register_model(
    Model(
        name="googlenet_cifar10.uva",
        title="GoogLeNet",
        dataset="cifar10",
        build=partial(googlenet, 10),
        preprocessing=replace(CIFAR_PREPROCESSING, std=(0.2470, 0.2435, 0.2616)),
        weights=PublicFile(
            f"{FOLDER}/GoogleNet.ckpt",
            "sha256:5453bd5d90d8547ca9d3639e8f07246c081fb3790382f6ea124642cad9b6b3d5",
            rename=lambda key: key.removeprefix("model."),
        ),
        licence="MIT",
    )
)
