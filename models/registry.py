"""The models, by name. Every module in `zoo` is imported, so adding a model touches one file."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from querybench.models import zoo
from querybench.models.classifier import Classifier, Preprocessing
from querybench.models.errors import QuerybenchError, unknown_name
from querybench.models.training.history import History
from querybench.models.weights import Checkpoint, Weights, build_seeded


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    title: str
    dataset: str | None  # None for a dataset that querybench does not hold
    build: Callable[[], nn.Module]
    preprocessing: Preprocessing
    weights: Weights
    licence: str
    clean_accuracy: float | None = None  # per cent on the test set, as its source states it
    is_classifier: bool = True  # False for a Simulator, an auto-encoder, a codec or an embedding
    served: bool = False  # as a target it is reached through an HTTP service
    seed: int = 0  # of its initial weights
    class_names: Callable[[], Sequence[str]] = tuple

    def untrained(self) -> Classifier:
        # Attacks run copies of their own networks under vmap, which rejects the faster channels-last layout.
        return Classifier(build_seeded(self.build, self.seed), self.preprocessing, channels_last=self.is_classifier)

    def load(self, device: torch.device | str = "cpu") -> "LoadedModel":
        checkpoint = self.weights.read()
        classifier = self.untrained()
        self.check_fit(classifier.network, checkpoint)
        classifier.network.load_state_dict(checkpoint.tensors, strict=False)
        return LoadedModel(
            model=self,
            classifier=classifier.to(device).eval().requires_grad_(False),
            checksum=checkpoint.checksum,
            clean_accuracy=self.clean_accuracy if checkpoint.clean_accuracy is None else checkpoint.clean_accuracy,
            history=checkpoint.history,
            steps=checkpoint.steps,
        )

    def check_fit(self, network: nn.Module, checkpoint: Checkpoint) -> None:
        def shapes(tensors: dict[str, Tensor]) -> dict[str, object]:
            # Checkpoints from before PyTorch 0.4.1 lack this counter, and evaluation does not use it.
            kept = (key for key in tensors if not key.endswith("num_batches_tracked"))
            return {key: tuple(getattr(tensors[key], "shape", ())) for key in kept}

        wanted, found = shapes(network.state_dict()), shapes(checkpoint.tensors)
        for key in wanted | found:
            if wanted.get(key) != found.get(key):
                raise QuerybenchError(
                    f"{checkpoint.origin} does not hold the weights of {self.name}: {key} is "
                    f"{found.get(key, 'absent')} and should be {wanted.get(key, 'absent')}. {checkpoint.fix}"
                )


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    model: Model
    classifier: Classifier
    checksum: str
    clean_accuracy: float | None
    history: History | None = None
    steps: int | None = None


_MODELS: dict[str, Model] = {}
_LIBRARIES: dict[str, Callable[[str], Model]] = {}


def register_model(model: Model) -> None:
    if _MODELS.setdefault(model.name, model) is not model:
        raise QuerybenchError(f"A model named {model.name!r} is already registered. Choose another name.")


def registered(name: str) -> Model:
    """For a module of the zoo that builds on another, which it has imported. Everyone else calls `get_model`."""
    return _MODELS[name]


def register_library(prefix: str, describe: Callable[[str], Model]) -> None:
    """Make `prefix:NAME` stand for `describe(NAME)`, for a library too large to list."""
    _LIBRARIES[prefix] = describe


@cache
def _import_zoo() -> None:
    for module in pkgutil.iter_modules(zoo.__path__):
        importlib.import_module(f"{zoo.__name__}.{module.name}")


def all_models() -> dict[str, Model]:
    _import_zoo()
    return dict(sorted(_MODELS.items()))


def get_model(name: str) -> Model:
    models = all_models()
    prefix, _, rest = name.partition(":")
    if prefix in _LIBRARIES:
        return _LIBRARIES[prefix](rest)
    if name not in models:
        raise unknown_name("model", name, models, "`querybench list models` shows them all.")
    return models[name]
