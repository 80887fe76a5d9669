"""The orders in which test images are offered to an attack."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.images import Images
from querybench.models.errors import QuerybenchError
from querybench.models.storage import BUNDLED, data_folder
from querybench.models.weights import AUTHORS_FILES

AUTHORS_COUNT = 1_000
AUTHORS_SEED = 1234


def bundled_sample(dataset: Dataset) -> Images:
    """The first images of the official test set, or for MNIST those of the training set that no bundled model saw."""
    stored = load_file(BUNDLED / f"{dataset.name}_images.safetensors")
    return Images(stored["pixels"], stored["labels"], torch.arange(len(stored["labels"])))


def shuffled_test_set(dataset: Dataset) -> Images:
    """The test set in the order from which the Simulator Attack's authors drew their sample."""
    images = dataset.load("test")
    # By id, so that a part of the test set keeps the order of the whole.
    places = np.random.RandomState(AUTHORS_SEED).permutation(dataset.sizes["test"]).argsort()
    return images[torch.from_numpy(places)[images.ids].argsort()]


def authors_sample_path(dataset: Dataset) -> Path:
    return data_folder() / "attacked_images" / dataset.title / f"{dataset.title}_images.npz"


def authors_sample(dataset: Dataset, path: Path | None = None) -> Images:
    path = path or authors_sample_path(dataset)

    def refusal(cause: str) -> QuerybenchError:
        return QuerybenchError(
            f"{path} is not the authors' {dataset.title} sample: {cause}. Download it again from {AUTHORS_FILES}, "
            "or move it away to have the images drawn from the test set."
        )

    try:
        with path.open("rb") as file, np.load(file) as arrays:
            pixels = torch.tensor(arrays["images"], dtype=torch.float32)
            labels, ids = (torch.tensor(arrays[key].astype(np.int64)) for key in ("labels", "image_id"))
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise refusal("it is truncated, or lacks the arrays images, labels and image_id") from error
    if pixels.shape != (AUTHORS_COUNT, *dataset.shape):
        raise refusal(f"its images have the shape {tuple(pixels.shape)}, not {(AUTHORS_COUNT, *dataset.shape)}")
    if not ((pixels >= 0) & (pixels <= 1)).all():
        raise refusal("its pixels are not between 0 and 1")
    if not labels.shape == ids.shape == ids.unique().shape == (AUTHORS_COUNT,):
        raise refusal("it does not have one label and one distinct id for each image")
    if labels.min() < 0 or labels.max() >= dataset.classes:
        raise refusal(f"it has labels outside 0 to {dataset.classes - 1}")
    return Images(pixels, labels, ids)
