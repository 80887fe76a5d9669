"""The weights of a model that is put together from others."""

import hashlib
from dataclasses import dataclass

from querybench.models.registry import Model
from querybench.models.weights import Checkpoint, Weights


@dataclass(frozen=True)
class Parts(Weights):
    models: dict[str, Model]  # by the prefix of their keys

    @property
    def source(self) -> str:
        return " and ".join(model.name for model in self.models.values())

    def on_disk(self) -> bool:
        return all(model.weights.on_disk() for model in self.models.values())

    def obtainable(self) -> bool:
        return all(model.weights.obtainable() for model in self.models.values())

    def shortfall(self) -> str | None:
        found = [f"{model.title} {text}" for model in self.models.values() if (text := model.weights.shortfall())]
        return ", ".join(found) or None

    def read(self) -> Checkpoint:
        parts = {prefix: model.load() for prefix, model in self.models.items()}
        digest = hashlib.sha256(" ".join(part.checksum for part in parts.values()).encode())
        tensors = {
            key: tensor
            for prefix, part in parts.items()
            for key, tensor in part.classifier.network.state_dict(prefix=f"{prefix}.").items()
        }
        return Checkpoint(tensors=tensors, checksum=f"sha256:{digest.hexdigest()}", origin=self.source, fix="")


def parts_of(model: Model) -> list[Model]:
    """The models that have to be fetched or trained for this one."""
    return list(model.weights.models.values()) if isinstance(model.weights, Parts) else [model]
