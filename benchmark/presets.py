"""Which models, images and budget a cell runs on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from querybench.benchmark.cells import PUBLISHED_BUDGET, PUBLISHED_IMAGES, Cell
from querybench.benchmark.records import Grade
from querybench.methods.registry import get_attack
from querybench.methods.vocabulary import Goal
from querybench.models.datasets import DATASETS, samples
from querybench.models.datasets.cifar import Cifar
from querybench.models.datasets.images import Images
from querybench.models.registry import Model, get_model

NETWORK_FOR_ROLE = {"surrogate": "resnet110"}
QUICK_STAND_INS = {
    "pyramidnet272": "pyramidnet11",
    "gdas": "gdas4",
    "wrn28": "wrn10",
    "wrn40": "wrn16",
    "resnet110": "resnet8",
}
PUBLIC_CHECKPOINTS = {
    "pyramidnet272": ("pytorchcv:pyramidnet272_a200_bn", Grade.SAME_ARCHITECTURE),
    "wrn28": ("pytorchcv:wrn28_10", Grade.SAME_ARCHITECTURE),
    "wrn40": ("pytorchcv:wrn40_8", Grade.STAND_IN),
    "resnet110": ("pytorchcv:resnet110", Grade.SAME_ARCHITECTURE),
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


BUNDLED_IMAGES = ImageSource("bundled images", Grade.STAND_IN, samples.bundled_sample)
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


def _quick_candidates(network: str, dataset: str) -> list[Candidate]:
    return [Candidate(get_model(f"{QUICK_STAND_INS[network]}_{dataset}.bundled"), Grade.STAND_IN)]


def _paper_candidates(network: str, dataset: str) -> list[Candidate]:
    candidates = [Candidate(get_model(f"{network}_{dataset}.authors"), Grade.ORIGINAL)]
    if candidates[0].obtainable:
        return candidates
    if network in PUBLIC_CHECKPOINTS:
        name, grade = PUBLIC_CHECKPOINTS[network]
        candidates.append(Candidate(get_model(f"{name}_{dataset}"), grade))
    trained = get_model(f"{network}_{dataset}")
    candidates.append(Candidate(trained, Grade.STAND_IN if trained.weights.shortfall() else Grade.SAME_ARCHITECTURE))
    return sorted(candidates, key=lambda candidate: (candidate.grade.rank, not candidate.model.weights.on_disk()))


def _quick_images(dataset: Cifar, count: int) -> ImageSource:
    return BUNDLED_IMAGES if count <= samples.BUNDLED_COUNT else TEST_SET


def _paper_images(dataset: Cifar, count: int) -> ImageSource:
    present = samples.authors_sample_path(dataset).exists()
    return AUTHORS_IMAGES if present and count <= samples.AUTHORS_COUNT else TEST_SET


QUICK = Preset(
    name="quick",
    images=samples.BUNDLED_COUNT,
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
    return {"target": cell.target} | {role: NETWORK_FOR_ROLE[role] for role in get_attack(cell.attack).traits.networks}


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
        best = next((candidate for candidate in PAPER.candidates(network, cell.dataset) if candidate.obtainable), None)
        if best is None or not best.model.weights.on_disk():
            return f"{network} for {dataset.title}"
    return None
