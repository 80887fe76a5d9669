"""Which models, images and budget a cell runs on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import torch

from querybench.benchmark.papers.cell import PUBLISHED_BUDGET, PUBLISHED_IMAGES, SIMULATOR_PAPER, Cell, Paper
from querybench.benchmark.papers.dast import DAST, QUERY_ATTACK_BUDGET
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.graded_models import (
    GradedModel,
    best_obtainable,
    mixed_models,
    paper_models,
    quick_models,
)
from querybench.benchmark.reproduction.image_sources import WHOLE_TEST_SET, ImageSource, paper_images, quick_images
from querybench.benchmark.reproduction.own_code import attack_kind
from querybench.methods.vocabulary import Goal
from querybench.models.datasets import DATASETS
from querybench.models.datasets.dataset import Dataset
from querybench.models.errors import QuerybenchError
from querybench.models.registry import get_model

QUICK_IMAGES = 6  # The Simulator Attack takes up to 5,000 steps an image, and a run should take minutes.


@dataclass(frozen=True, kw_only=True)
class Scale:
    """How much of one paper's protocol a preset runs."""

    images: Mapping[str, int]  # by dataset
    budgets: Mapping[Goal, int]
    image_source: Callable[[Dataset, int], ImageSource]


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    graded_models: Callable[[str, str], list[GradedModel]]  # for one of the paper's networks and a dataset, best first
    scales: Mapping[Paper, Scale]

    @property
    def protocol_name(self) -> str:
        """`mixed` shares its records and its tables with `paper`, as a record names each of its networks anyway."""
        return PAPER.name if self is MIXED else self.name

    def choices(self, network: str, dataset: str) -> list[GradedModel]:
        """Best first. A full name from the registry, which has a dot, is no network of the paper's."""
        if "." in network:
            return [GradedModel(get_model(network), Grade.STAND_IN)]
        return self.graded_models(network, dataset)

    def best_model(self, network: str, dataset: str) -> GradedModel:
        return best_obtainable(self.choices(network, dataset))

    def models_for(self, cell: Cell) -> dict[str, GradedModel]:
        """By role."""
        return {role: self.best_model(network, cell.dataset) for role, network in networks_of(cell).items()}

    def images_for(self, cell: Cell, asked: int | None) -> tuple[ImageSource, int]:
        """Where the cell's images come from, and how many it attacks."""
        scale = self.scales[cell.paper]
        count = asked or scale.images[cell.dataset]
        return scale.image_source(DATASETS[cell.dataset], count), count

    def budget_for(self, cell: Cell) -> int:
        if cell.to_median and cell.median_budget:
            return cell.median_budget
        return self.scales[cell.paper].budgets[cell.goal]


# DaST's budgets bind only the two query attacks of its Table 6.
QUICK = Preset(
    name="quick",
    graded_models=quick_models,
    scales={
        SIMULATOR_PAPER: Scale(
            images=dict.fromkeys(DATASETS, QUICK_IMAGES),
            budgets={"untargeted": 1_000, "targeted": 2_000},
            image_source=quick_images,
        ),
        DAST: Scale(
            images={"mnist": 100, "cifar10": 20},
            budgets=dict.fromkeys(get_args(Goal), 1_000),
            image_source=quick_images,
        ),
    },
)
PAPER = Preset(
    name="paper",
    graded_models=paper_models,
    scales={
        SIMULATOR_PAPER: Scale(
            images=dict.fromkeys(DATASETS, PUBLISHED_IMAGES),
            budgets=dict.fromkeys(get_args(Goal), PUBLISHED_BUDGET),
            image_source=paper_images,
        ),
        DAST: Scale(
            images=dict.fromkeys(DATASETS, DAST.images),
            budgets=dict.fromkeys(get_args(Goal), QUERY_ATTACK_BUDGET),
            image_source=lambda _dataset, _count: WHOLE_TEST_SET,
        ),
    },
)
MIXED = replace(PAPER, name="mixed", graded_models=mixed_models)
PRESETS = {preset.name: preset for preset in (QUICK, PAPER, MIXED)}


def networks_of(cell: Cell) -> dict[str, str]:
    """The paper's network for each role that the cell has. A user's own classifier takes the target's place."""
    traits, is_own = attack_kind(cell).traits, cell.model_source and not cell.purifies
    roles = *([] if is_own else ["target"]), *traits.networks, *(role for role in traits.optional if role == "ensemble")
    return {role: cell.network(role) for role in roles}


def choose_preset(
    asked: str | None, cells: Sequence[Cell], device: torch.device, images: int | None
) -> tuple[Preset, str]:
    """The preset, and why. By default `paper` is chosen only if it needs no download and has a GPU."""
    if asked == QUICK.name and any(cell.backbone for cell in cells):
        raise QuerybenchError("The quick preset has only its small backbones. Leave out --preset or --backbone.")
    if asked:
        return PRESETS[asked], "it was asked for"
    if any(cell.needs_real_networks for cell in cells):
        return MIXED, "these cells need real networks"
    if device.type != "cuda":
        return QUICK, "the run is not on a CUDA GPU"
    for cell in cells:
        if missing := _missing_for_paper(cell, images):
            return QUICK, f"the paper preset needs {missing}, which is not on disk"
    return PAPER, "there is a CUDA GPU and all that the cells need is on disk"


def _missing_for_paper(cell: Cell, images: int | None) -> str | None:
    dataset = DATASETS[cell.dataset]
    if PAPER.images_for(cell, images)[0].needs_dataset and not dataset.on_disk():
        return dataset.title
    for network in networks_of(cell).values():
        if not PAPER.best_model(network, cell.dataset).model.weights.complete():
            return f"{network} for {dataset.title}"
    return None
