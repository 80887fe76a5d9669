"""torchvision's ImageNet classifiers, as `torchvision:resnet50` or `torchvision:resnet50.IMAGENET1K_V1`."""

import re

from querybench.models.classifier import Preprocessing
from querybench.models.errors import UnavailableError, unknown_name
from querybench.models.loading.declared import Pretrained
from querybench.models.weights import build_seeded


def load_torchvision(text: str) -> Pretrained:
    from torchvision import models  # Slow, and most runs never need it.

    name, tag, *_ = *re.split("[.:]", text.strip(), maxsplit=1), "DEFAULT"
    if (name := name.lower()) not in (known := models.list_models(models)):
        raise unknown_name("torchvision classifier", name, known, "`torchvision.models.list_models()` shows them.")
    tags = models.get_model_weights(name).__members__
    if not (weights := tags.get(tag.upper())):
        raise unknown_name(f"set of weights for {name}", tag, [], f"It has {', '.join(tags)}.")
    try:
        # torchvision's own call would unpickle anything, so the file must first pass as plain weights.
        weights.get_state_dict(check_hash=True, weights_only=True)
        network = build_seeded(lambda: models.get_model(name, weights=weights))
    except Exception as error:  # from the download, the unpickler or the network
        raise UnavailableError(
            f"Could not load {weights.url} ({type(error).__name__}). Check the connection, or put the file into "
            "PyTorch's cache (hub/checkpoints under TORCH_HOME) yourself."
        ) from error
    own = weights.transforms()
    return Pretrained(
        name=f"torchvision:{name}.{weights.name}",
        source=weights.url,
        network=network,
        preprocessing=Preprocessing(mean=tuple(own.mean), std=tuple(own.std), size=(own.crop_size[0],) * 2),
        pipeline=weights.transforms(mean=(0.0,), std=(1.0,)),
        class_names=weights.meta["categories"],
    )
