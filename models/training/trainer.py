"""Trains a registry model into its weights file, whatever its recipe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from querybench.models.classifier import Classifier, accuracy
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images
from querybench.models.errors import QuerybenchError
from querybench.models.registry import LoadedModel, Model
from querybench.models.storage import remove_folder
from querybench.models.training.history import History
from querybench.models.training.loop import TrainStep, fit
from querybench.models.training.recipe import Recipe
from querybench.models.training.trained_weights import Trained, TrainingReport, read_report, save_trained


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """What a recipe has to work with. All of it is on the training device."""

    student: Classifier
    images: Images
    classes: int
    pool: Sequence[nn.Module]
    steps: int


def _images_needed(recipe: Recipe, name: str) -> int:
    dataset = DATASETS[name]
    chosen = recipe.images_per_class * dataset.classes if recipe.images_per_class else dataset.sizes["train"]
    return chosen - recipe.held_out


def _checksums(pool: Sequence[LoadedModel]) -> dict[str, str]:
    return {member.model.name: member.checksum for member in pool}


@dataclass(frozen=True)
class Training:
    model: Model
    weights: Trained
    dataset: str
    steps: int
    recipe_steps: int

    @classmethod
    def of(cls, model: Model, steps: int | None = None) -> "Training":
        """With `steps`, the recipe's schedule is squeezed into that many."""
        if not isinstance(model.weights, Trained) or model.dataset is None:
            raise QuerybenchError(
                f"{model.name} has no training recipe. `querybench list models` shows which models do."
            )
        recipe_steps = model.weights.recipe.total_steps(_images_needed(model.weights.recipe, model.dataset))
        if steps is not None and steps > recipe_steps:
            raise QuerybenchError(
                f"The recipe of {model.name} has {recipe_steps:,} steps. --steps can only shorten it."
            )
        return cls(model, model.weights, model.dataset, steps or recipe_steps, recipe_steps)

    @property
    def destination(self) -> Path:
        return self.weights.path_for(self.steps)

    def is_finished(self, pool: Sequence[Model]) -> bool:
        if not self.destination.exists():
            return False
        report = read_report(self.destination, "Delete it and train again.")
        if (report.recipe, list(report.pool)) != (repr(self.weights.recipe), [member.name for member in pool]):
            raise QuerybenchError(f"{self.destination} comes from another recipe or pool. Move it away to train again.")
        return True

    def once(self, pool: Sequence[LoadedModel], train: Callable[[], None]) -> None:
        """Call `train` under a lock, unless the weights exist. Every training goes through this."""
        try:
            lock = FileLock(self.destination.with_suffix(".lock")).acquire(blocking=False)
        except Timeout as error:
            raise QuerybenchError(f"Another process is training {self.model.name}. Wait for it, or stop it.") from error
        with lock:
            if not self.is_finished([member.model for member in pool]):
                train()
            elif read_report(self.destination, "Delete it and train again.").pool != _checksums(pool):
                raise QuerybenchError(
                    f"{self.destination} learnt from earlier weights of its pool. Move it away to train again."
                )

    def run(
        self,
        make_step: Callable[[Any, TrainingSetup], TrainStep],
        device: torch.device,
        pool: Sequence[LoadedModel] = (),
        *,
        stand_in: bool = False,
    ) -> None:
        recipe, dataset = self.weights.recipe, DATASETS[self.dataset]
        images = dataset.load("train", recipe.images_per_class)[recipe.held_out :]
        if len(images) < (needed := _images_needed(recipe, self.dataset)) and self.steps == self.recipe_steps:
            raise QuerybenchError(
                f"{self.model.name} trains on {needed:,} images, but {dataset.folder} has only {len(images):,} of "
                "them. Move it away to have the whole dataset downloaded, or train a stand-in with --steps."
            )
        test_set = dataset.load("test") if self.model.is_classifier else None
        student = self.model.untrained().to(device)
        setup = TrainingSetup(
            student=student,
            images=images.to(device),
            classes=dataset.classes,
            pool=[member.classifier for member in pool],
            steps=self.steps,
        )
        checkpoint = self.destination.with_suffix(".checkpoint")
        identity = f"{recipe} {images.checksum} {_checksums(pool)}"
        fit(
            student,
            make_step(recipe, setup),
            self.steps,
            checkpoint=checkpoint,
            identity=identity,
            title=self.model.name,
        )
        self.store(student, pool, test_set, training_set=images.checksum, stand_in=stand_in)

    def store(
        self,
        student: Classifier,
        pool: Sequence[LoadedModel],
        test_set: Images | None,
        *,
        training_set: str,
        stand_in: bool,
        history: History | None = None,
    ) -> None:
        recipe, device = self.weights.recipe, next(student.parameters()).device
        stored_type = torch.float16 if recipe.stored_as_half else torch.float32
        tensors = {
            key: tensor.to("cpu", stored_type if tensor.is_floating_point() else tensor.dtype).contiguous()
            for key, tensor in student.network.state_dict().items()
        }
        student.network.load_state_dict(tensors)  # The accuracy must be that of the rounded weights.
        whole = test_set and len(test_set) == DATASETS[self.dataset].sizes["test"]
        report = TrainingReport(
            steps=self.steps,
            recipe_steps=self.recipe_steps,
            recipe=repr(recipe),
            training_set=training_set,
            clean_accuracy=accuracy(student, test_set, device) if test_set and whole else None,
            trained_for=self.model.name if recipe.pool else None,
            pool=_checksums(pool),
            stand_in_pool=stand_in,
            history=history,
        )
        save_trained(self.destination, tensors, report)
        self.destination.with_suffix(".checkpoint").unlink(missing_ok=True)
        remove_folder(self.destination.with_suffix(".unfinished"))
