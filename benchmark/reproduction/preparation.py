"""Works out what a selection of cells lacks, and gets it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reproduction.graded_models import GradedModel
from querybench.benchmark.reproduction.pools import choose_pool, train_on
from querybench.benchmark.reproduction.presets import Preset, networks_of
from querybench.benchmark.training.costs import training_seconds, weight_bytes
from querybench.models.datasets import DATASETS
from querybench.models.parts import Parts, parts_of
from querybench.models.registry import get_model
from querybench.models.training.recipe import ExtractionRecipe
from querybench.models.training.trained_weights import Trained
from querybench.models.training.trainer import Training


@dataclass(frozen=True, kw_only=True)
class Need:
    name: str
    grade: str = ""
    size: int  # bytes on disk
    action: str = "ready"  # or download, or train
    seconds: float = 0
    after: tuple[str, ...] = ()  # the needs that must be met first
    meet: Callable[[], object] = tuple  # which does nothing, and can be sent to another process


def find_needs(cells: Sequence[Cell], preset: Preset, images: int | None, device: torch.device) -> list[Need]:
    """Each need comes after those that it depends on."""
    needs: dict[str, Need] = {}
    for dataset in dict.fromkeys(cell.dataset for cell in cells):
        own = [cell for cell in cells if cell.dataset == dataset]
        networks = dict.fromkeys(name for cell in own for name in networks_of(cell).values())
        found = [dataset_need(dataset)] if any(preset.images_for(cell, images)[0].needs_dataset for cell in own) else []
        for network in networks:
            found += model_needs(preset.best_model(network, dataset), device)
        for need in found:
            needs.setdefault(need.name, need)
    return list(needs.values())


def dataset_need(name: str) -> Need:
    dataset = DATASETS[name]
    if dataset.on_disk():
        return Need(name=dataset.title, size=dataset.bytes)
    return Need(name=dataset.title, size=dataset.bytes, action="download", meet=partial(dataset.load, "test"))


def model_needs(choice: GradedModel, device: torch.device) -> Iterator[Need]:
    model = choice.model
    if isinstance(model.weights, Parts):
        for part in parts_of(model):
            yield from model_needs(GradedModel(part, choice.grade), device)
        return
    need = partial(Need, name=model.name, grade=choice.grade, size=_weight_bytes(model.name))
    if model.weights.complete():
        yield need()
    elif not isinstance(model.weights, Trained):
        yield need(action="download", meet=model.load)
    else:
        training = Training.of(model)
        pool = choose_pool(training)
        if not isinstance(training.weights.recipe, ExtractionRecipe):
            yield dataset_need(training.dataset)
        yield from (before := [each for member in pool for each in model_needs(member, device)])
        seconds = training_seconds(training, [member.model for member in pool], device)
        yield need(
            action="train",
            seconds=seconds,
            after=tuple(each.name for each in before),
            meet=partial(train_on, training, pool, device),
        )


@cache
def _weight_bytes(name: str) -> int:
    return weight_bytes(get_model(name))
