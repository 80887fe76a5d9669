"""Turns a cell into a job for the runner, and into the experiment that names its record."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from querybench.benchmark.engine.batching import pass_size
from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.engine.plan import (
    PICTURED,
    Described,
    Plan,
    describe_experiment,
    describe_starts,
    settings_of,
)
from querybench.benchmark.engine.runner import RUNNER_VERSION, Job, wanted_classes
from querybench.benchmark.engine.screening import first_correct, first_not_in, random_classes
from querybench.benchmark.engine.starts import find_starts
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.format import Experiment, Grade, Ingredient, Protocol
from querybench.benchmark.reproduction.loading import Loader
from querybench.benchmark.reproduction.presets import QUICK, TEST_SET, ImageSource, Preset, networks_of
from querybench.methods.attack import Attack
from querybench.methods.randomness import Streams
from querybench.methods.registry import get_attack
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images
from querybench.models.errors import QuerybenchError, UnavailableError


def threat_of(cell: Cell) -> Threat:
    return Threat(cell.norm, cell.goal, cell.epsilon)


def attack_of(cell: Cell) -> Attack[Any]:
    attack = get_attack(cell.attack).as_published(cell.dataset, threat_of(cell))
    return replace(attack.as_released() if cell.as_released else attack, **cell.own_settings)


@dataclass(frozen=True, kw_only=True)
class Planner:
    preset: Preset
    loader: Loader
    device: torch.device
    images: int | None  # None for the preset's; likewise the budget
    budget: int | None
    seed: int
    batch_size: int | None

    def gather(self, cell: Cell) -> tuple[dict[str, Described], ImageSource, Images]:
        """Load what the cell needs. Raises UnavailableError if it cannot run yet."""
        dataset = DATASETS[cell.dataset]
        source, count = self.preset.images_for(cell, self.images)
        if count > dataset.sizes["test"]:
            raise QuerybenchError(f"{dataset.title} has {dataset.sizes['test']:,} test images. Lower --images.")
        if self.preset is QUICK and not dataset.at_hand():
            raise UnavailableError(f"{dataset.title} is not on disk, and may not be bundled.")
        return self._models(cell), source, self.loader.images(source, cell.dataset)

    def _models(self, cell: Cell) -> dict[str, Described]:
        return {
            role: (self.loader.target if role == "target" else self.loader.model)(network, cell.dataset)
            for role, network in networks_of(cell).items()
        }

    def protocol(self, cell: Cell) -> Protocol:
        source, count = self.preset.images_for(cell, self.images)
        return Protocol(
            preset=self.preset.name,
            image_source=source.name,
            images=count,
            budget=self.budget or self.preset.budget_for(cell),
            counting=cell.counting,
            seed=self.seed,
            device_kind=self.device.type,
        )

    def would_repeat(self, cell: Cell, recorded: Experiment) -> bool:
        """Whether `recorded` is the cell's experiment, as far as that is known without the device to screen on."""
        if recorded.cell != cell.name:
            return False
        attack = attack_of(cell)
        expected = {
            "protocol": self.protocol(cell),
            "attack_version": attack.version,
            "settings": settings_of(attack),
            "runner_version": RUNNER_VERSION,
            "ingredients": recorded.ingredients | _ingredients(self._models(cell)),
        }
        return recorded.model_copy(update=expected).key == recorded.key

    def plan(self, cell: Cell) -> Plan:
        models, source, candidates = self.gather(cell)
        classes = DATASETS[cell.dataset].classes
        attack, protocol = attack_of(cell), self.protocol(cell)
        ingredients = _ingredients(models)

        classifier = self.loader.door(cell.network("target"), cell.dataset)
        size = self.batch_size or pass_size(self.device, candidates.pixels.shape[1:])
        target = Target(classifier, size, Streams(self.seed, "screening", candidates.ids, self.device))
        starts, wanted = None, None
        with true_float32(self.device), explaining_memory():
            if cell.aims_at_random:
                aims = random_classes(candidates.ids, classes, self.seed)
                images = first_not_in(target, candidates, aims, protocol.images, self.device)
                wanted = aims[torch.isin(candidates.ids, images.ids)]
            else:
                images = first_correct(target, candidates, protocol.images, self.device)
            ingredients["images"] = self._describe_images(images, source, cell.dataset)
            if cell.defended or cell.dataset == "tinyimagenet":
                known = {"clean_accuracy": self.loader.clean_accuracy(cell.target, cell.dataset)}
                ingredients["target"] = ingredients["target"].model_copy(update=known)
            if cell.goal in attack.traits.starts_adversarial:
                wanted = wanted_classes(images.labels, classes)
                starts = find_starts(target, candidates, images.ids, wanted, self.seed, self.device)
                ingredients["starts"] = describe_starts(starts, source.name, source.grade)

        job = Job(
            attack=attack,
            threat=threat_of(cell),
            classifier=classifier,
            classes=classes,
            images=images,
            budget=protocol.budget,
            counting=protocol.counting,
            seed=protocol.seed,
            networks={role: models[role].classifier for role in attack.traits.networks},
            starts=starts.pixels if starts else None,
            wanted=wanted,
            pictured=PICTURED if cell.pictured else 0,
            device=self.device,
            batch_size=self.batch_size,
        )
        experiment = describe_experiment(cell.name, job, protocol, ingredients)
        audited = cell.defended and cell.published is not None
        return Plan(job=job, experiment=experiment, screening_calls=target.calls, audited=audited)

    def _describe_images(self, images: Images, source: ImageSource, dataset: str) -> Ingredient:
        title, grade, whole = f"{len(images):,} images", source.grade, DATASETS[dataset].sizes["test"]
        if source.needs_dataset and (present := len(self.loader.images(TEST_SET, dataset))) < whole:
            title, grade = f"{title}, from a part of the test set ({present:,} of {whole:,})", Grade.STAND_IN
        return Ingredient(name=source.name, grade=grade, checksum=images.checksum, title=title, source=source.name)


def _ingredients(models: dict[str, Described]) -> dict[str, Ingredient]:
    ingredients = {role: model.ingredient for role, model in models.items()}
    substitute = ingredients.get("substitute")
    if substitute and substitute.history and substitute.history.target_checksum != ingredients["target"].checksum:
        mismatched = {"grade": Grade.STAND_IN, "title": f"{substitute.title}, of another target"}
        ingredients["substitute"] = substitute.model_copy(update=mismatched)
    return ingredients
