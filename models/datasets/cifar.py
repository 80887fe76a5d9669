"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) in the layout of the official Python archives."""

import math
import pickle
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from filelock import FileLock

from querybench.models.datasets.images import Images
from querybench.models.downloads import download
from querybench.models.errors import QuerybenchError
from querybench.models.storage import data_folder, staged

Split = Literal["train", "test"]
IMAGE_SHAPE = (3, 32, 32)


class ArrayUnpickler(pickle.Unpickler):
    """The archives hold pickles. This reads their arrays and refuses anything that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        # NumPy 2 renamed numpy.core, and the official files are older.
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in {("numpy", "ndarray"), ("numpy", "dtype"), ("numpy._core.multiarray", "_reconstruct")}:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not an array")
        return super().find_class(module, name)


@dataclass(frozen=True, kw_only=True)
class Cifar:
    name: str
    title: str
    classes: int
    url: str
    checksum: str
    folder_name: str
    files: dict[Split, tuple[str, ...]]
    sizes: dict[Split, int]
    label_key: str

    @property
    def folder(self) -> Path:
        return data_folder() / self.folder_name

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values()) * math.prod(IMAGE_SHAPE)

    def on_disk(self) -> bool:
        return self.folder.is_dir()

    def load(self, split: Split) -> Images:
        """Read a split, downloading the dataset first if it is not on disk."""
        if not self.on_disk():
            self._download()
        pixels, labels = map(
            torch.cat, zip(*(self._read(self.folder / name) for name in self.files[split]), strict=True)
        )
        if len(labels) != self.sizes[split]:
            raise self._damaged(self.folder, f"its {split} split has {len(labels):,} images, not {self.sizes[split]:,}")
        return Images(pixels, labels, torch.arange(len(labels)))

    def _read(self, path: Path) -> tuple[torch.Tensor, torch.Tensor]:
        try:
            with path.open("rb") as file:
                batch = ArrayUnpickler(file, encoding="latin1").load()
            labels = torch.tensor(batch[self.label_key], dtype=torch.long)
            pixels = torch.tensor(np.reshape(batch["data"], (len(labels), *IMAGE_SHAPE)))
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise self._damaged(path, f"{type(error).__name__}: {error}") from error
        if pixels.dtype != torch.uint8:
            raise self._damaged(path, f"its pixels are {pixels.dtype}, not bytes")
        if ((labels < 0) | (labels >= self.classes)).any():
            raise self._damaged(path, f"it has labels outside 0 to {self.classes - 1}")
        return pixels, labels

    def _damaged(self, path: Path, cause: str) -> QuerybenchError:
        return QuerybenchError(
            f"{path} cannot be read as {self.title} ({cause}). Move {self.folder} away to have it downloaded again, "
            f"or set QUERYBENCH_DATA to a folder that holds a complete {self.folder_name}."
        )

    def _download(self) -> None:
        archive = data_folder() / self.url.rsplit("/", 1)[1]
        with FileLock(f"{self.folder}.lock"):
            if self.on_disk():
                return
            by_hand = f"unpack it yourself as {self.folder} (QUERYBENCH_DATA names the parent folder)"
            download(self.url, archive, self.checksum, by_hand=by_hand)
            with staged(self.folder) as draft, tarfile.open(archive) as contents:
                draft.mkdir()
                # By file name alone, so that no member can land outside the folder.
                for member in contents:
                    if file := contents.extractfile(member):
                        (draft / Path(member.name).name).write_bytes(file.read())


CIFAR10 = Cifar(
    name="cifar10",
    title="CIFAR-10",
    classes=10,
    url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    checksum="md5:c58f30108f718f92721af3b95e74349a",
    folder_name="cifar-10-batches-py",
    files={"train": tuple(f"data_batch_{number}" for number in range(1, 6)), "test": ("test_batch",)},
    sizes={"train": 50_000, "test": 10_000},
    label_key="labels",
)
CIFAR100 = Cifar(
    name="cifar100",
    title="CIFAR-100",
    classes=100,
    url="https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    checksum="md5:eb9058c3a382ffc7106e4002c42a8d85",
    folder_name="cifar-100-python",
    files={"train": ("train",), "test": ("test",)},
    sizes={"train": 50_000, "test": 10_000},
    label_key="fine_labels",
)
