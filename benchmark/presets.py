"""Which models, images and budget a cell runs on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import get_args

import torch

from querybench.benchmark.cells import PUBLISHED_BUDGET, PUBLISHED_IMAGES, Cell
from querybench.benchmark.records import Grade
from querybench.methods.registry import get_attack
from querybench.methods.vocabulary import Goal, Norm
from querybench.models.datasets import DATASETS, samples
from querybench.models.datasets.cifar import Cifar
from querybench.models.datasets.images import Images
from querybench.models.registry import Model, all_models, get_model

NETWORK_FOR_ROLE = {
    "surrogate": "resnet110",
    "simulator": "simulator_{norm}_{goal}",
    "random_simulator": "random_simulator",
    "vanilla_simulator": "vanilla_simulator",
    "autoencoder": "autoencoder",
}
QUICK_STAND_INS = {
    "pyramidnet272": "pyramidnet11",
    "gdas": "gdas4",
    "wrn28": "wrn10",
    "wrn40": "wrn16",
    "resnet110": "resnet8",
    **{f"simulator_{norm}_{goal}": f"small_simulator_{norm}" for norm in get_args(Norm) for goal in get_args(Goal)},
    **{network: f"small_{network}" for network in ("random_simulator", "vanilla_simulator", "autoencoder")},
}
PUBLIC_CHECKPOINTS = {
    "pyramidnet272": ("pytorchcv:pyramidnet272_a200_bn", Grade.SAME_ARCHITECTURE),
    "wrn28": ("pytorchcv:wrn28_10", Grade.SAME_ARCHITECTURE),
    "wrn40": ("pytorchcv:wrn40_8", Grade.STAND_IN),
    **{f"resnet{depth}": (f"pytorchcv:resnet{depth}", Grade.SAME_ARCHITECTURE) for depth in (20, 56, 110, 1202)},
    "preresnet110": ("pytorchcv:preresnet110", Grade.SAME_ARCHITECTURE),
    "resnext29_16x64d": ("pytorchcv:resnext29_16x64d", Grade.SAME_ARCHITECTURE),
    "densenet100": ("pytorchcv:densenet100_k12_bc", Grade.SAME_ARCHITECTURE),
    "densenet190": ("pytorchcv:densenet190_k40_bc", Grade.SAME_ARCHITECTURE),
}


@dataclass(frozen=True)
class Candidate:
    model: Model
    grade: Grade

    @property
    def obtainable(self) -> bool:
        return self.model.weights.on_disk() or self.model.weights.downloadable


@dataclass(frozen=True)
class ImageSource:
    name: str
    grade: Grade
    load: Callable[[Cifar], Images]


BUNDLED_IMAGES = ImageSource("bundled sample", Grade.STAND_IN, samples.bundled_sample)
# The authors also dropped the images that a committee of five other networks gets wrong.
TEST_SET = ImageSource("test set", Grade.SAME_ARCHITECTURE, samples.shuffled_test_set)
AUTHORS_IMAGES = ImageSource("authors' sample", Grade.ORIGINAL, samples.authors_sample)


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    images: int
    budgets: dict[Goal, int]
    candidates: Callable[[str, str], list[Candidate]]  # for one of the paper's networks and a dataset, best first
    image_source: Callable[[Cifar, int], ImageSource]


def best_obtainable(candidates: list[Candidate]) -> Candidate:
    """The first that is on disk or can be downloaded, or else the one that can be trained."""
    return next((candidate for candidate in candidates if candidate.obtainable), candidates[-1])


def _quick_candidates(network: str, dataset: str) -> list[Candidate]:
    name = f"{QUICK_STAND_INS[network]}_{dataset}"
    # The untrained Simulator needs no file.
    return [Candidate(all_models().get(f"{name}.bundled") or get_model(name), Grade.STAND_IN)]


def _paper_candidates(network: str, dataset: str) -> list[Candidate]:
    models, own = all_models(), get_model(f"{network}_{dataset}")
    candidates = [Candidate(authors, Grade.ORIGINAL)] if (authors := models.get(f"{own.name}.authors")) else []
    if any(candidate.obtainable for candidate in candidates):
        return candidates
    name, grade = PUBLIC_CHECKPOINTS.get(network, ("", Grade.STAND_IN))
    if public := models.get(f"{name}_{dataset}"):
        candidates.append(Candidate(public, grade))
    candidates.append(Candidate(own, Grade.STAND_IN if own.weights.shortfall() else Grade.SAME_ARCHITECTURE))
    return sorted(candidates, key=_preference)


def _preference(candidate: Candidate) -> tuple[int, bool, bool]:
    weights = candidate.model.weights
    return candidate.grade.rank, weights.shortfall() is not None, not weights.on_disk()


def _quick_images(dataset: Cifar, count: int) -> ImageSource:
    return BUNDLED_IMAGES if count <= samples.BUNDLED_COUNT else TEST_SET


def _paper_images(dataset: Cifar, count: int) -> ImageSource:
    present = samples.authors_sample_path(dataset).exists()
    return AUTHORS_IMAGES if present and count <= samples.AUTHORS_COUNT else TEST_SET


QUICK = Preset(
    name="quick",
    images=8,  # The Simulator Attack takes up to 5,000 steps an image, and a run should take minutes.
    budgets={"untargeted": 1_000, "targeted": 2_000},
    candidates=_quick_candidates,
    image_source=_quick_images,
)
PAPER = Preset(
    name="paper",
    images=PUBLISHED_IMAGES,
    budgets={"untargeted": PUBLISHED_BUDGET, "targeted": PUBLISHED_BUDGET},
    candidates=_paper_candidates,
    image_source=_paper_images,
)
PRESETS = {preset.name: preset for preset in (QUICK, PAPER)}


def networks_of(cell: Cell) -> dict[str, str]:
    """The paper's network for each role that the cell has."""
    roles = get_attack(cell.attack).traits.networks
    own = {role: NETWORK_FOR_ROLE[role].format(norm=cell.norm, goal=cell.goal) for role in roles}
    return {"target": cell.target} | own


def choose_preset(
    asked: str | None, cells: Iterable[Cell], device: torch.device, images: int | None
) -> tuple[Preset, str]:
    """The preset, and why. By default `paper` is chosen only if it needs no download and has a GPU."""
    if asked:
        return PRESETS[asked], "it was asked for"
    if device.type != "cuda":
        return QUICK, "the run is not on a CUDA GPU"
    for cell in cells:
        if missing := _missing_for_paper(cell, images or PAPER.images):
            return QUICK, f"the paper preset needs {missing}, which is not on disk"
    return PAPER, "there is a CUDA GPU and all that the cells need is on disk"


def _missing_for_paper(cell: Cell, images: int) -> str | None:
    dataset = DATASETS[cell.dataset]
    if PAPER.image_source(dataset, images) is TEST_SET and not dataset.on_disk():
        return dataset.title
    for network in networks_of(cell).values():
        weights = best_obtainable(PAPER.candidates(network, cell.dataset)).model.weights
        if not weights.on_disk() or weights.shortfall():
            return f"{network} for {dataset.title}"
    return None
