"""Which models, images and budget a cell runs on."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import get_args

import torch

from querybench.benchmark.papers.added import AddedCell
from querybench.benchmark.papers.cell import PUBLISHED_BUDGET, PUBLISHED_IMAGES, SIMULATOR_PAPER, Cell, Paper
from querybench.benchmark.papers.dast import DAST, QUERY_ATTACK_BUDGET
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.own_code import attack_kind
from querybench.methods.vocabulary import Goal
from querybench.models.datasets import DATASETS, samples
from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.images import Images
from querybench.models.registry import Model, all_models, get_model
from querybench.models.stand_ins import QUICK_STAND_INS

QUICK_IMAGES = 6  # The Simulator Attack takes up to 5,000 steps an image, and a run should take minutes.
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
    load: Callable[[Dataset], Images]
    committee: tuple[str, ...] = ()  # networks that must all get an image right

    @property
    def needs_dataset(self) -> bool:
        return self.load is samples.shuffled_test_set


BUNDLED_IMAGES = ImageSource("bundled sample", Grade.STAND_IN, samples.bundled_sample)
# On CIFAR the authors also dropped the images that a committee of five other networks gets wrong.
TEST_SET = ImageSource("test set", Grade.SAME_ARCHITECTURE, samples.shuffled_test_set)
FILTERED_TEST_SET = replace(
    TEST_SET, name="filtered test set", committee=("densenet121", "resnext101_32x4d", "resnext101_64x4d")
)
# DaST attacks all of it. It is shuffled because MNIST's first test digits are the hardest, and would bias a sample.
WHOLE_TEST_SET = replace(TEST_SET, grade=Grade.ORIGINAL)
AUTHORS_IMAGES = ImageSource("authors' sample", Grade.ORIGINAL, samples.authors_sample)


@dataclass(frozen=True, kw_only=True)
class Scale:
    """How much of one paper's protocol a preset runs."""

    images: Mapping[str, int]  # by dataset
    budgets: Mapping[Goal, int]
    image_source: Callable[[Dataset, int], ImageSource]


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    candidates: Callable[[str, str], list[Candidate]]  # for one of the paper's networks and a dataset, best first
    scales: Mapping[Paper, Scale]

    def images_for(self, cell: Cell, asked: int | None) -> tuple[ImageSource, int]:
        """Where the cell's images come from, and how many it attacks."""
        scale = self.scales[cell.paper]
        count = asked or scale.images[cell.dataset]
        return scale.image_source(DATASETS[cell.dataset], count), count

    def budget_for(self, cell: Cell) -> int:
        return self.scales[cell.paper].budgets[cell.goal]


def best_obtainable(candidates: list[Candidate]) -> Candidate:
    """The first that is on disk or can be downloaded, or else the one that can be trained."""
    return next((candidate for candidate in candidates if candidate.obtainable), candidates[-1])


def soonest_comparable(network: str, dataset: str, unreachable: Collection[str] = ()) -> Candidate:
    """What is no stand-in and needs no training, or else what needs the least. Those `unreachable` did not download."""
    candidates = [each for each in _paper_candidates(network, dataset) if each.model.name not in unreachable]
    if ready := [each for each in candidates if each.obtainable and each.grade is not Grade.STAND_IN]:
        return ready[0]
    names = (f"brief_{network}_{dataset}.bundled", f"brief_{network}_{dataset}", f"{network}_{dataset}")
    return Candidate(next(all_models()[name] for name in names if name in all_models()), Grade.SAME_ARCHITECTURE)


def _quick_candidates(network: str, dataset: str) -> list[Candidate]:
    name = f"{QUICK_STAND_INS.get(network, f'quick_{network}')}_{dataset}"
    # The untrained Simulator needs no file, and nothing for TinyImageNet is bundled.
    return [Candidate(all_models().get(f"{name}.bundled") or get_model(name), Grade.STAND_IN)]


def _paper_candidates(network: str, dataset: str) -> list[Candidate]:
    models, own = all_models(), get_model(f"{network}_{dataset}")

    def graded(name: str, best: Grade) -> list[Candidate]:
        model = models.get(name)
        return [Candidate(model, Grade.STAND_IN if model.weights.shortfall() else best)] if model else []

    candidates = graded(f"{own.name}.authors", Grade.ORIGINAL)
    if any(candidate.obtainable and candidate.grade is Grade.ORIGINAL for candidate in candidates):
        return candidates
    name, grade = PUBLIC_CHECKPOINTS.get(network, ("", Grade.STAND_IN))
    candidates += graded(f"{name}_{dataset}", grade)
    # The published recipe's weights go before a short one's.
    for name in (own.name, f"brief_{own.name}.bundled", f"brief_{own.name}"):
        found = graded(name, Grade.SAME_ARCHITECTURE)
        candidates += [each for each in found if each.model is own or each.obtainable]
    return sorted(candidates, key=_preference)


def _preference(candidate: Candidate) -> tuple[int, bool, bool]:
    weights = candidate.model.weights
    return candidate.grade.rank, weights.shortfall() is not None, not weights.on_disk()


def _quick_images(dataset: Dataset, count: int) -> ImageSource:
    return BUNDLED_IMAGES if count <= dataset.bundled else TEST_SET


def _paper_images(dataset: Dataset, count: int) -> ImageSource:
    if samples.authors_sample_path(dataset).exists() and count <= samples.AUTHORS_COUNT:
        return AUTHORS_IMAGES
    committee = FILTERED_TEST_SET.committee if dataset.name == "tinyimagenet" else ()
    weights = [best_obtainable(_paper_candidates(network, dataset.name)).model.weights for network in committee]
    return FILTERED_TEST_SET if weights and all(member.complete() for member in weights) else TEST_SET


# DaST's budgets bind only the two query attacks of its Table 6.
QUICK = Preset(
    name="quick",
    candidates=_quick_candidates,
    scales={
        SIMULATOR_PAPER: Scale(
            images=dict.fromkeys(DATASETS, QUICK_IMAGES),
            budgets={"untargeted": 1_000, "targeted": 2_000},
            image_source=_quick_images,
        ),
        DAST: Scale(
            images={"mnist": 100, "cifar10": 20},
            budgets=dict.fromkeys(get_args(Goal), 1_000),
            image_source=_quick_images,
        ),
    },
)
PAPER = Preset(
    name="paper",
    candidates=_paper_candidates,
    scales={
        SIMULATOR_PAPER: Scale(
            images=dict.fromkeys(DATASETS, PUBLISHED_IMAGES),
            budgets=dict.fromkeys(get_args(Goal), PUBLISHED_BUDGET),
            image_source=_paper_images,
        ),
        DAST: Scale(
            images=dict.fromkeys(DATASETS, DAST.images),
            budgets=dict.fromkeys(get_args(Goal), QUERY_ATTACK_BUDGET),
            image_source=lambda _dataset, _count: WHOLE_TEST_SET,
        ),
    },
)
PRESETS = {preset.name: preset for preset in (QUICK, PAPER)}


def networks_of(cell: Cell) -> dict[str, str]:
    """The paper's network for each role that the cell has. A user's own classifier takes the target's place."""
    traits, is_own = attack_kind(cell).traits, isinstance(cell, AddedCell) and cell.model and not cell.purifies
    roles = *([] if is_own else ["target"]), *traits.networks, *(role for role in traits.optional if role == "ensemble")
    return {role: cell.network(role) for role in roles}


def choose_preset(
    asked: str | None, cells: Iterable[Cell], device: torch.device, images: int | None
) -> tuple[Preset, str]:
    """The preset, and why. By default `paper` is chosen only if it needs no download and has a GPU."""
    if asked:
        return PRESETS[asked], "it was asked for"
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
        if not best_obtainable(PAPER.candidates(network, cell.dataset)).model.weights.complete():
            return f"{network} for {dataset.title}"
    return None
