"""The file that training writes: safetensors, with a report on the training in its header."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.storage import BUNDLED, file_checksum, staged, weights_folder
from querybench.models.training.history import History
from querybench.models.training.recipe import Recipe
from querybench.models.weights import Checkpoint, Weights

HEADER_KEY = "querybench"
NEAR_ENOUGH = 2.0  # points of accuracy


class TrainingReport(BaseModel, frozen=True):
    format: Literal[1] = 1
    steps: int
    recipe_steps: int
    recipe: str
    training_set: str  # checksum
    clean_accuracy: float | None  # per cent, on the whole test set; classifiers only
    # The rest is for networks that learn from a pool. Their shapes do not tell them apart, so they carry their name.
    trained_for: str | None = None
    pool: dict[str, str] = {}  # checksums, by name
    stand_in_pool: bool = False
    history: History | None = None  # of a substitute


def save_trained(path: Path, tensors: dict[str, Tensor], report: TrainingReport) -> None:
    with staged(path) as draft:
        draft.write_bytes(save(tensors, {HEADER_KEY: report.model_dump_json()}))


def read_report(path: Path, fix: str) -> TrainingReport:
    try:
        with safe_open(path, "pt") as file:
            return TrainingReport.model_validate_json((file.metadata() or {})[HEADER_KEY])
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise QuerybenchError(f"{path} is damaged or was not written by this version of querybench. {fix}") from error


def _read(path: Path, name: str, fix: str) -> Checkpoint:
    report = read_report(path, fix)
    if report.trained_for not in (None, name):
        raise QuerybenchError(f"{path} holds {report.trained_for}, not {name}. {fix}")
    return Checkpoint(
        tensors=load_file(path),
        checksum=file_checksum(path),
        origin=str(path),
        fix=fix,
        clean_accuracy=report.clean_accuracy,
        history=report.history,
        steps=report.steps,
    )


@dataclass(frozen=True)
class Trained(Weights):
    """Weights from `querybench train`. Each length of training has its own file, and the longest is used."""

    name: str
    recipe: Recipe

    source = "querybench train"

    @property
    def _repair(self) -> str:
        return f"Delete it and run `querybench train {self.name}`."

    def path_for(self, steps: int) -> Path:
        return weights_folder() / "trained" / self.name / f"{steps:09}-steps.safetensors"

    def _longest(self) -> Path | None:
        return max(self.path_for(0).parent.glob("*-steps.safetensors"), default=None)

    def on_disk(self) -> bool:
        return self._longest() is not None

    def read(self) -> Checkpoint:
        if (path := self._longest()) is None:
            raise UnavailableError(f"{self.name} has not been trained. Run `querybench train {self.name}`.")
        return _read(path, self.name, self._repair)

    def shortfall(self) -> str | None:
        if (path := self._longest()) is None:
            return None
        report = read_report(path, self._repair)
        reasons = (
            report.history and report.history.shortfall,
            report.steps < report.recipe_steps and f"trained for {report.steps:,} of {report.recipe_steps:,} steps",
            report.stand_in_pool and f"trained on a pool with stand-ins ({', '.join(report.pool)})",
        )
        return "; ".join(reason for reason in reasons if reason) or None


@dataclass(frozen=True)
class BrieflyTrained(Trained):
    """By another recipe than the published one, so it is graded by the accuracy that it reaches."""

    known_accuracy: float  # per cent, of the same network after a full training

    def shortfall(self) -> str | None:
        if (shortfall := super().shortfall()) or (path := self._longest()) is None:
            return shortfall
        reached = read_report(path, self._repair).clean_accuracy or 0
        return None if reached >= self.known_accuracy - NEAR_ENOUGH else f"which reached only {reached:.1f} %"


@dataclass(frozen=True)
class Bundled(Weights):
    """A file from `querybench train` that ships inside the package."""

    name: str
    checksum: str

    source = "bundled with querybench"
    fix = "Reinstall querybench."

    @property
    def path(self) -> Path:
        return BUNDLED / f"{self.name}.safetensors"

    def on_disk(self) -> bool:
        return self.path.exists()

    def read(self) -> Checkpoint:
        self.verify(self.path, self.fix)
        return _read(self.path, self.name, self.fix)
