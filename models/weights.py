"""Where a model's weights come from. No source runs code from a file."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from querybench.models.downloads import download
from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.storage import file_checksum, weights_folder

AUTHORS_FILES = "https://cloud.tsinghua.edu.cn/d/a11beb12358b416199b9/"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    checksum: str
    origin: str  # what was read, for error messages
    fix: str  # what to do if it turns out to be the wrong file
    clean_accuracy: float | None = None


class Weights(ABC):
    checksum: str | None = None  # expected, as "algorithm:digest"; None where none is published
    downloadable = False

    @property
    @abstractmethod
    def source(self) -> str: ...

    @abstractmethod
    def on_disk(self) -> bool: ...

    @abstractmethod
    def read(self) -> Checkpoint:
        """Download the weights if need be. Raises UnavailableError if the user has to act first."""

    def shortfall(self) -> str | None:
        """Why the weights on disk are less than the model's recipe asks for, if they are."""
        return None

    def verify(self, path: Path, fix: str) -> None:
        if not path.is_file():
            raise QuerybenchError(f"{path} is missing. {fix}")
        if self.checksum and (found := file_checksum(path, self.checksum.split(":")[0])) != self.checksum:
            raise QuerybenchError(f"{path} is truncated or another file: it has {found}, not {self.checksum}. {fix}")


def read_torch_file(path: Path, fix: str, rename: Callable[[str], str | None] = str) -> Checkpoint:
    """Read a state dict, bare or under "state_dict". `rename` maps its keys to ours, or to None to drop them."""
    try:
        # Training scripts often save their parsed options beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            contents = torch.load(path, map_location="cpu", weights_only=True)
        stored = contents.get("state_dict", contents)
        tensors = {name: tensor for key, tensor in stored.items() if (name := rename(key.replace("module.", "")))}
    except Exception as error:  # A damaged file can raise nearly anything.
        raise QuerybenchError(
            f"{path} is truncated, is no PyTorch checkpoint, or holds objects that loading would have to run. {fix}"
        ) from error
    return Checkpoint(tensors=tensors, checksum=file_checksum(path), origin=str(path), fix=fix)


@dataclass(frozen=True)
class AuthorsFile(Weights):
    """A checkpoint of the Simulator Attack's authors, which has to be downloaded by hand."""

    relative_path: str

    source = AUTHORS_FILES

    @property
    def path(self) -> Path:
        return weights_folder() / "authors" / self.relative_path

    def on_disk(self) -> bool:
        return self.path.exists()

    def read(self) -> Checkpoint:
        fix = f"Download the authors' file from {self.source} and save it as {self.path}."
        if not self.on_disk():
            raise UnavailableError(fix)
        # GDAS uses its auxiliary head only in training.
        return read_torch_file(self.path, fix, lambda key: None if key.startswith("auxiliary_head.") else key)


@dataclass(frozen=True)
class PublicFile(Weights):
    url: str
    checksum: str
    rename: Callable[[str], str | None] = str

    downloadable = True

    @property
    def source(self) -> str:
        return self.url

    @property
    def path(self) -> Path:
        return weights_folder() / "downloads" / self.url.rsplit("/", 1)[1]

    def on_disk(self) -> bool:
        return self.path.exists()

    def fetch(self) -> None:
        download(self.url, self.path, self.checksum, by_hand=f"save it yourself as {self.path}")

    def read(self) -> Checkpoint:
        if not self.on_disk():
            self.fetch()
        fix = "Delete it to have it downloaded again."
        self.verify(self.path, fix)
        return read_torch_file(self.path, fix, self.rename)
