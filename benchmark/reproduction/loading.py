"""Loads each model and set of images of a run once, and notes where it came from."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar, cast

import torch

from querybench.benchmark.engine.plan import Described
from querybench.benchmark.engine.screening import first_correct
from querybench.benchmark.engine.service import serving
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.presets import TEST_SET, Candidate, ImageSource, Preset
from querybench.benchmark.training.provenance import describe_model
from querybench.methods.targets.compiling import compiled_target
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local, Target
from querybench.methods.vocabulary import Runtime
from querybench.models.classifier import accuracy
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images
from querybench.models.errors import UnavailableError
from querybench.models.folding import folded
from querybench.models.registry import get_model

T = TypeVar("T")


class Loader:
    def __init__(
        self,
        preset: Preset,
        device: torch.device,
        notify: Callable[[str], None],
        precision: str = "float32",
        runtime: Runtime = "auto",
    ) -> None:
        self._preset, self._device, self._notify, self._precision = preset, device, notify, precision
        self.runtime = runtime
        self._loaded: dict[tuple[str, str], object] = {}
        self._services = ExitStack()

    def close(self) -> None:
        self._services.close()

    def model(self, network: str, dataset: str) -> Described:
        return self._once((network, dataset), lambda: self._load_best(self._preset.candidates(network, dataset)))

    def as_target(self, model: Described) -> Described:
        """Labelled with the precision that was asked for."""
        if self._precision == "float32" or get_model(model.ingredient.name).served:
            return model
        known = model.ingredient
        labelled = {"name": f"{known.name} in {self._precision}", "title": f"{known.title}, in {self._precision}"}
        return replace(
            model, ingredient=known.model_copy(update={**labelled, "grade": Grade.STAND_IN, "clean_accuracy": None})
        )

    def target(self, network: str, dataset: str) -> Target:
        """With its batch norm folded, and compiled. One that the paper reaches over HTTP gets a service."""

        def start() -> Target:
            model = self.model(network, dataset)
            if get_model(model.ingredient.name).served:
                return self._services.enter_context(serving(model.network, DATASETS[dataset], self._device))
            target, like = (
                Local(folded(model.network), dtype=getattr(torch, self._precision)),
                torch.zeros(1, *DATASETS[dataset].shape, device=self._device),
            )
            return target if self.runtime == "torch" else compiled_target(target, like, model.ingredient.checksum)

        return self._once((f"target {network}", dataset), start)

    def images(self, source: ImageSource, dataset: str) -> Images:
        return self._once((source.name, dataset), lambda: self._agreed_images(source, dataset))

    def clean_accuracy(self, network: str, dataset: str) -> float | None:
        """As the source of the weights states it, or else measured now if the test set is on disk."""
        model = self.as_target(self.model(network, dataset))
        if model.ingredient.clean_accuracy is not None or not DATASETS[dataset].on_disk():
            return model.ingredient.clean_accuracy
        test_set = self.images(TEST_SET, dataset)
        return self._once(
            (f"accuracy of {network}", dataset), lambda: accuracy(self.target(network, dataset), test_set, self._device)
        )

    def _agreed_images(self, source: ImageSource, dataset: str) -> Images:
        images = source.load(DATASETS[dataset])
        with true_float32(self._device):
            for network in source.committee:
                member = Local(self.model(network, dataset).network)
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
        return Described(loaded.classifier, describe_model(loaded, candidate.grade))
