"""Where a cell's images come from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.graded_models import best_obtainable, paper_models
from querybench.models.datasets import samples
from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.images import Images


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


def quick_images(dataset: Dataset, count: int) -> ImageSource:
    return BUNDLED_IMAGES if count <= dataset.bundled else TEST_SET


def paper_images(dataset: Dataset, count: int) -> ImageSource:
    if samples.authors_sample_path(dataset).exists() and count <= samples.AUTHORS_COUNT:
        return AUTHORS_IMAGES
    committee = FILTERED_TEST_SET.committee if dataset.name == "tinyimagenet" else ()
    weights = [best_obtainable(paper_models(network, dataset.name)).model.weights for network in committee]
    return FILTERED_TEST_SET if weights and all(member.complete() for member in weights) else TEST_SET
