"""Opens whatever the user gives as data."""

import os
from pathlib import Path
from typing import Any

from querybench.models.datasets import DATASETS
from querybench.models.datasets.dataset import Dataset
from querybench.models.datasets.samples import bundled_sample
from querybench.models.errors import QuerybenchError
from querybench.models.user.arrays import offer_arrays, read_npz
from querybench.models.user.folder import TABLES, read_folder
from querybench.models.user.offer import Offer
from querybench.models.user.photographs import SUFFIXES, read_photograph

Data = str | os.PathLike[str] | tuple[Any, Any]
KINDS = f"Give a folder of images, a CSV of labels in such a folder, an .npz, or one of {', '.join(DATASETS)}."


def open_data(data: Data, count: int) -> Offer:
    if isinstance(data, tuple) and len(data) == 2:
        return offer_arrays(*data, "the arrays")
    if not isinstance(data, str | os.PathLike):
        raise QuerybenchError("Give the data as a name, a path, (images, labels) or (images, None).")
    path, dataset = Path(data).expanduser(), DATASETS.get(str(data).lower().replace("-", ""))
    if path.is_dir():
        return read_folder(path)
    if dataset:
        return _offer_dataset(dataset, count)
    if not path.is_file():
        raise QuerybenchError(f"There is no file, folder or dataset named {str(data)!r}. {KINDS}")
    if (suffix := path.suffix.lower()) == ".npz":
        return read_npz(path)
    if suffix in TABLES:
        return read_folder(path.parent, path)
    if suffix in SUFFIXES:
        pixels = read_photograph(path, remarks := list[str]())
        return Offer(title=path.name, names=[path.name], read=lambda _: pixels, labels=None, remarks=remarks)
    raise QuerybenchError(f"{path} is not a kind of data that querybench reads. {KINDS}")


def _offer_dataset(dataset: Dataset, count: int) -> Offer:
    bundled = count <= dataset.bundled // 2  # Half are to spare for the model's mistakes.
    images = bundled_sample(dataset) if bundled else dataset.load("test")
    return Offer(
        title=f"the {dataset.title} {'sample that is bundled' if bundled else 'test set'}",
        names=[str(image) for image in images.ids.tolist()],
        read=lambda position: images.pixels[position],
        labels=images.labels.tolist(),
        class_names=dataset.class_names,
        own_order="in the dataset's own order",
        is_bundled_sample=bundled,
    )
