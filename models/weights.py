"""Where a model's weights come from. No source runs code from a file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn

from querybench.models.checkpoints import read_state_dict
from querybench.models.downloads import download
from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.storage import file_checksum, weights_folder
from querybench.models.tensors import tensor_checksum
from querybench.models.training.history import History

AUTHORS_FILES = "https://pan.baidu.com/s/1JsldHn-RMdy4osmXbqzDTw?pwd=1wg6"  # `docs/models.md` has the other links.
WRAPPERS = re.compile(r"^(?:module\.|cnn\.)+|(?<=\.)module\.")  # DataParallel's prefix, and that of the authors' own


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    checksum: str
    origin: str  # what was read, for error messages
    fix: str  # what to do if it turns out to be the wrong file
    clean_accuracy: float | None = None
    history: History | None = None
    steps: int | None = None  # of its training, if querybench did that


class Weights(ABC):
    checksum: str | None = None  # expected, as "algorithm:digest"; None where none is published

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

    def obtainable(self) -> bool:
        """Whether reading them needs no training, and nothing from the user."""
        return self.on_disk()

    def complete(self) -> bool:
        return self.on_disk() and not self.shortfall()

    def verify(self, path: Path, fix: str) -> None:
        if not path.is_file():
            raise QuerybenchError(f"{path} is missing. {fix}")
        if self.checksum and (found := file_checksum(path, self.checksum.split(":")[0])) != self.checksum:
            raise QuerybenchError(f"{path} is truncated or another file: it has {found}, not {self.checksum}. {fix}")


def read_torch_file(path: Path, fix: str, rename: Callable[[str], str | None] = str) -> Checkpoint:
    """Read a state dict, bare or under "state_dict". `rename` maps its keys to ours, or to None to drop them."""
    try:
        stored = read_state_dict(path)
        tensors = {name: tensor for key, tensor in stored.items() if (name := rename(WRAPPERS.sub("", key)))}
    except Exception as error:  # A damaged file can raise nearly anything.
        raise QuerybenchError(f"{path} is truncated, or is no PyTorch checkpoint with a state dict. {fix}") from error
    return Checkpoint(tensors=tensors, checksum=file_checksum(path), origin=str(path), fix=fix)


@dataclass(frozen=True)
class AuthorsFile(Weights):
    """A checkpoint of the Simulator Attack's authors, which has to be downloaded by hand."""

    pattern: str  # its path in their folder train_pytorch_model; * stands for settings in the file's name
    rename: Callable[[str], str | None] = str
    radius: float | None = None  # that it must be for, where files for other radii have the same name

    source = AUTHORS_FILES

    def radius_note(self, path: Path) -> Path:
        """The import leaves this, with the checksum, beside a file whose radius it knew."""
        return path.with_name(f"{path.name}.radius-{self.radius}")

    def shortfall(self) -> str | None:
        unknown = self.radius and not all(map(self._is_noted, self.folder.glob(self.pattern)))
        return "trained for an unknown radius" if unknown else None

    def _is_noted(self, path: Path) -> bool:
        return self.radius_note(path).exists() and self.radius_note(path).read_text() == file_checksum(path)

    @property
    def folder(self) -> Path:
        return weights_folder() / "authors" / "train_pytorch_model"

    @property
    def fix(self) -> str:
        return f"Download the authors' files from {self.source} and import them with `querybench prepare --from DIR`."

    def on_disk(self) -> bool:
        return any(self.folder.glob(self.pattern))

    def read(self) -> Checkpoint:
        match sorted(self.folder.glob(self.pattern)):
            case []:
                raise UnavailableError(self.fix)
            case [path]:
                return read_torch_file(path, f"Delete it. {self.fix}", self.rename)
            case paths:
                raise QuerybenchError(f"Several files fit one model: {', '.join(map(str, paths))}. Keep only one.")


def build_seeded(build: Callable[[], nn.Module], seed: int = 0) -> nn.Module:
    """The same initial weights every time, without advancing the caller's generator."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build()


@dataclass(frozen=True)
class Untrained(Weights):
    build: Callable[[], nn.Module]

    source = "seeded initial weights"

    def on_disk(self) -> bool:
        return True

    def read(self) -> Checkpoint:
        tensors = build_seeded(self.build).state_dict()
        return Checkpoint(tensors=tensors, checksum=tensor_checksum(tensors.values()), origin=self.source, fix="")


@dataclass(frozen=True)
class PublicFile(Weights):
    url: str
    checksum: str | None
    rename: Callable[[str], str | None] = str
    file_name: str | None = None  # where that of the URL is not unique

    @property
    def source(self) -> str:
        return self.url

    @property
    def path(self) -> Path:
        return weights_folder() / "downloads" / (self.file_name or self.url.rsplit("/", 1)[1])

    def on_disk(self) -> bool:
        return self.path.exists()

    def obtainable(self) -> bool:
        return True

    def fetch(self) -> None:
        download([self.url], self.path, self.checksum, by_hand=f"save it yourself as {self.path}")

    def make_ready(self) -> str:
        """Download and check the file, and return what to do if it still turns out to be wrong."""
        if not self.on_disk():
            # Several workers may want it at once.
            with FileLock(weights_folder() / "locks" / f"{self.path.name}.lock"):
                if not self.on_disk():
                    self.fetch()
        fix = "Delete it to have it downloaded again."
        self.verify(self.path, fix)
        return fix

    def read(self) -> Checkpoint:
        return read_torch_file(self.path, self.make_ready(), self.rename)
