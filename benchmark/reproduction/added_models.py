"""The classifiers and purifiers that users put into a table as columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from querybench.benchmark.records.format import Ingredient
from querybench.benchmark.reproduction.own_code import added_ingredient
from querybench.methods.randomness import drawing_from, seeded_generator
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import to_unit_range
from querybench.models.defences.purified import straight_through
from querybench.models.errors import QuerybenchError
from querybench.models.registry import get_model
from querybench.models.storage import text_checksum
from querybench.models.tensors import tensor_checksum
from querybench.models.user.code import blaming, load_named, names_code
from querybench.models.user.outputs import Reading
from querybench.models.user.unwrapping import table_of

EXAMPLES = 4
MEAN_SHIFT = 0.2
SCATTER = 1e-4  # Repeated answers that differ by more are random, and not just rounded in another order.


class Adapted(nn.Module):
    """Gives logits, or for a purifier images through which gradients pass unchanged."""

    def __init__(self, model: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.takes_generators = model, bool(getattr(model, "randomised", False))
        self.randomised = self.takes_generators
        self.reading: Reading | None = None  # A purifier has none.

    def forward(self, pixels: Tensor, generators: Sequence[torch.Generator] | None = None) -> Tensor:
        if self.reading:
            return self.reading.logits(self.output(pixels, generators))
        return straight_through(pixels, self.output(pixels.detach(), generators).detach().to(pixels.dtype))

    def output(self, pixels: Tensor, generators: Sequence[torch.Generator] | None) -> Tensor:
        if self.takes_generators or not (self.randomised and generators):
            return self._call(pixels, *[generators] * self.takes_generators)
        # It draws from PyTorch's own generator. Only one image at a time gets draws that no batch changes.
        outputs = []
        for image, generator in zip(pixels.split(1), generators, strict=True):
            with drawing_from(generator, pixels.device):
                outputs.append(self._call(image))
        return torch.cat(outputs)

    def _call(self, pixels: Tensor, *generators: object) -> Tensor:
        output = self.model(pixels.clone(memory_format=torch.contiguous_format), *generators)
        shape = tuple(getattr(output, "shape", ()))
        if shape != pixels.shape and sum(side > 1 for side in shape[1:]) > 1:
            raise QuerybenchError(
                f"The model gave the shape {shape} for images of the shape {tuple(pixels.shape)}. "
                "A purifier must keep the shape, and a classifier must give a row of scores for each image."
            )
        return (torch.as_tensor(output) if shape == pixels.shape else table_of(output, len(pixels))).to(pixels.device)


@dataclass(frozen=True)
class AddedModel:
    network: Adapted
    ingredient: Ingredient
    has_gradients: bool

    @property
    def purifies(self) -> bool:
        return self.network.reading is None

    def in_front_of(self, backbone: Ingredient) -> Ingredient:
        own = self.ingredient
        both = {"name": f"{own.name} + {backbone.name}", "checksum": text_checksum(own.checksum, backbone.checksum)}
        return backbone.model_copy(
            update={**both, "title": f"{backbone.title} behind {own.name}", "clean_accuracy": None}
        )


def open_added_model(source: str, dataset: str, device: torch.device) -> AddedModel:
    """A registered classifier, or what `file.py:build` returns. Its output shows whether it is a purifier."""
    model, checksum = _build(source, dataset)
    network, own = Adapted(model).to(device).eval().requires_grad_(False), added_ingredient(source, checksum)
    levels = torch.randint(256, (EXAMPLES, *DATASETS[dataset].shape), generator=seeded_generator(0, "examples", 0))
    examples = to_unit_range(levels.byte()).to(device)

    def generators() -> list[torch.Generator]:
        return [seeded_generator(0, "examples", image, device) for image in range(EXAMPLES)]

    def repeats() -> bool:
        first, second = (network.output(examples, generators()).float() for _ in range(2))
        return torch.allclose(first, second, SCATTER, SCATTER, equal_nan=True)

    fix = f"It must take a batch of {DATASETS[dataset].title} images. If it is for another dataset, name that in -k."
    with blaming(f"Asking {own.name}", fix), torch.no_grad():
        network.randomised |= not repeats()
        if network.randomised and not repeats():
            raise QuerybenchError(
                f"{own.name} gives other answers each time, whatever the seed. Draw its random numbers with PyTorch."
            )
        output = network.output(examples, generators())
    network.reading = _reading(output, own.name, dataset)
    # Code may hold weights or settings that cannot be found, and only its answers show those.
    hidden = [output] if names_code(source) else []
    checksum = text_checksum(checksum, tensor_checksum([*network.state_dict().values(), *hidden]))
    own = added_ingredient(source, checksum)
    try:
        with torch.enable_grad():
            torch.autograd.grad(network(examples.requires_grad_(), generators()).sum(), examples)
    except RuntimeError:
        return AddedModel(network, own, has_gradients=False)
    return AddedModel(network, own, has_gradients=True)


def _build(source: str, dataset: str) -> tuple[Callable[..., Any], str]:
    if not names_code(source):
        if (known := get_model(source)).dataset != dataset or not known.is_classifier:
            raise QuerybenchError(f"{source} is no classifier for {DATASETS[dataset].title}. Name its dataset in -k.")
        return (loaded := known.load()).classifier, loaded.checksum
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # Each process must build the same, also from random weights.
        code = load_named(source, build=True)
    return code.value, text_checksum(*code.checksums)


def _reading(output: Tensor, name: str, dataset: str) -> Reading | None:
    title, classes = DATASETS[dataset].title, DATASETS[dataset].classes
    if output.ndim > 2:
        # Noise and ringing overshoot, but keep the examples' mean. Another scale or a normalisation moves it.
        if not (0 <= output.min() <= output.max() <= 1 or abs(output.float().mean() - 0.5) < MEAN_SHIFT):
            raise QuerybenchError(f"{name} returns pixels outside 0 to 1. Make it return them as it gets them.")
        return None
    if (reading := Reading.of(output)).kind == "labels":
        raise QuerybenchError(
            f"{name} gives only labels, and the paper's attacks need scores. Use `querybench attack`."
        )
    if reading.classes != classes:
        raise QuerybenchError(
            f"{name} has {reading.classes} classes, and {title} has {classes}. Name its dataset in -k."
        )
    return reading
