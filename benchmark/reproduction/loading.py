"""Loads each model and set of images of a run once, and notes where it came from."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar, cast

import torch
from torch import Tensor

from querybench.benchmark.engine.plan import Described
from querybench.benchmark.engine.screening import first_correct
from querybench.benchmark.engine.service import serving
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.presets import TEST_SET, Candidate, ImageSource, Preset
from querybench.benchmark.training.provenance import describe_model
from querybench.methods.targets.precision import LowPrecision, true_float32
from querybench.methods.targets.target import Target
from querybench.models.classifier import EVALUATION_BATCH, accuracy
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images
from querybench.models.errors import UnavailableError
from querybench.models.folding import folded

T = TypeVar("T")


class Loader:
    def __init__(
        self, preset: Preset, device: torch.device, notify: Callable[[str], None], precision: str = "float32"
    ) -> None:
        self._preset, self._device, self._notify, self._precision = preset, device, notify, precision
        self._loaded: dict[tuple[str, str], object] = {}
        self._services = ExitStack()

    def close(self) -> None:
        self._services.close()

    def model(self, network: str, dataset: str) -> Described:
        return self._once((network, dataset), lambda: self._load_best(self._preset.candidates(network, dataset)))

    def target(self, network: str, dataset: str) -> Described:
        """With its batch norm folded, and in the precision that was asked for."""
        return self._once(
            (f"target {network}", dataset), lambda: self._as_target(self.model(network, dataset), dataset)
        )

    def _as_target(self, model: Described, dataset: str) -> Described:
        if model.served or self._precision == "float32":
            return replace(model, classifier=folded(model.classifier))
        known = model.ingredient
        labelled = {"name": f"{known.name} in {self._precision}", "title": f"{known.title}, in {self._precision}"}
        return Described(
            LowPrecision(folded(model.classifier), getattr(torch, self._precision)),
            known.model_copy(update={**labelled, "grade": Grade.STAND_IN, "clean_accuracy": None}),
        )

    def door(self, network: str, dataset: str) -> Callable[..., Tensor]:
        """The target, or the client of a service that is started for it."""
        target = self.target(network, dataset)
        if not target.served:
            return target.classifier
        service = serving(target.classifier, DATASETS[dataset], self._device)
        return self._once((f"service of {network}", dataset), lambda: self._services.enter_context(service))

    def images(self, source: ImageSource, dataset: str) -> Images:
        return self._once((source.name, dataset), lambda: self._agreed_images(source, dataset))

    def clean_accuracy(self, network: str, dataset: str) -> float | None:
        """As the source of the weights states it, or else measured now if the test set is on disk."""
        model = self.target(network, dataset)
        if model.ingredient.clean_accuracy is not None or not DATASETS[dataset].on_disk():
            return model.ingredient.clean_accuracy
        test_set = self.images(TEST_SET, dataset)
        return self._once(
            (f"accuracy of {network}", dataset), lambda: accuracy(model.classifier, test_set, self._device)
        )

    def _agreed_images(self, source: ImageSource, dataset: str) -> Images:
        images = source.load(DATASETS[dataset])
        with true_float32(self._device):
            for network in source.committee:
                member = Target(self.model(network, dataset).classifier, EVALUATION_BATCH)
                images = first_correct(member, images, len(images), self._device)
        return images

    def _once(self, key: tuple[str, str], load: Callable[[], T]) -> T:
        # A failure is remembered too, or every cell would wait for the same download to time out.
        if key not in self._loaded:
            try:
                self._loaded[key] = load()
            except UnavailableError as error:
                self._loaded[key] = error
        if isinstance(loaded := self._loaded[key], UnavailableError):
            raise loaded
        return cast(T, loaded)

    def _load_best(self, candidates: list[Candidate]) -> Described:
        title = f"{candidates[0].model.title} on {candidates[0].model.dataset}"
        problems: list[tuple[Candidate, str]] = []
        for candidate in candidates:
            try:
                supplied = self._load(candidate)
            except UnavailableError as error:
                problems.append((candidate, str(error)))
                continue
            for passed_over, problem in problems:
                if passed_over.obtainable:
                    self._notify(f"{problem} Until then {candidate.model.name} ({candidate.grade}) is used.")
            return supplied
        failed_downloads = [problem for candidate, problem in problems if candidate.obtainable]
        raise UnavailableError(" ".join([f"There are no weights for {title}.", *failed_downloads]))

    def _load(self, candidate: Candidate) -> Described:
        loaded = candidate.model.load(self._device)
        return Described(loaded.classifier, describe_model(loaded, candidate.grade), candidate.model.served)
