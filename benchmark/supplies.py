"""Loads each model and set of images of a run once, and notes where it came from."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TypeVar, cast

import torch
from pydantic_core import to_jsonable_python

from querybench.benchmark.presets import Candidate, ImageSource, Preset
from querybench.benchmark.records import Ingredient
from querybench.models.classifier import Classifier
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images
from querybench.models.errors import UnavailableError

T = TypeVar("T")


@dataclass(frozen=True)
class SuppliedModel:
    classifier: Classifier
    ingredient: Ingredient


class Supplies:
    def __init__(self, preset: Preset, device: torch.device, notify: Callable[[str], None]) -> None:
        self._preset, self._device, self._notify = preset, device, notify
        self._loaded: dict[tuple[str, str], object] = {}

    def model(self, network: str, dataset: str) -> SuppliedModel:
        return self._once((network, dataset), lambda: self._load_best(self._preset.candidates(network, dataset)))

    def images(self, source: ImageSource, dataset: str) -> Images:
        return self._once((source.name, dataset), lambda: source.load(DATASETS[dataset]))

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

    def _load_best(self, candidates: list[Candidate]) -> SuppliedModel:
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

    def _load(self, candidate: Candidate) -> SuppliedModel:
        model = candidate.model
        loaded = model.load(self._device)
        shortfall = model.weights.shortfall()
        return SuppliedModel(
            loaded.classifier,
            Ingredient(
                name=model.name,
                grade=candidate.grade,
                checksum=loaded.checksum,
                preprocessing=to_jsonable_python(asdict(model.preprocessing)),
                title=f"{model.title}, {shortfall}" if shortfall else model.title,
                source=model.weights.source,
                clean_accuracy=loaded.clean_accuracy,
            ),
        )
