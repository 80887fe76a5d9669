"""Turns a cell into a job for the runner, and into the experiment that names its record."""

from dataclasses import asdict, dataclass, replace

import torch
from pydantic_core import to_jsonable_python

from querybench.benchmark.cells import Cell
from querybench.benchmark.devices import explaining_memory
from querybench.benchmark.presets import ImageSource, Preset, networks_of
from querybench.benchmark.records import Experiment, Grade, Ingredient, Protocol
from querybench.benchmark.runner import RUNNER_VERSION, Job, wanted_classes
from querybench.benchmark.screening import first_correct
from querybench.benchmark.starts import Starts, find_starts
from querybench.benchmark.supplies import SuppliedModel, Supplies
from querybench.methods.precision import true_float32
from querybench.methods.registry import get_attack
from querybench.methods.target import Target
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images
from querybench.models.errors import QuerybenchError
from querybench.models.tensors import tensor_checksum


@dataclass(frozen=True, kw_only=True)
class Plan:
    job: Job
    experiment: Experiment
    screening_calls: int


@dataclass(frozen=True, kw_only=True)
class Planner:
    preset: Preset
    supplies: Supplies
    device: torch.device
    images: int
    budget: int | None  # None for the preset's
    seed: int
    batch_size: int

    def gather(self, cell: Cell) -> tuple[dict[str, SuppliedModel], ImageSource, Images]:
        """Load what the cell needs. Raises UnavailableError if it cannot run yet."""
        dataset = DATASETS[cell.dataset]
        if self.images > dataset.sizes["test"]:
            raise QuerybenchError(f"{dataset.title} has {dataset.sizes['test']:,} test images. Lower --images.")
        models = {role: self.supplies.model(network, cell.dataset) for role, network in networks_of(cell).items()}
        source = self.preset.image_source(dataset, self.images)
        return models, source, self.supplies.images(source, cell.dataset)

    def plan(self, cell: Cell) -> Plan:
        models, source, candidates = self.gather(cell)
        classes = DATASETS[cell.dataset].classes
        threat = Threat(cell.norm, cell.goal, PUBLISHED_EPSILON[cell.norm])
        attack = get_attack(cell.attack).as_published(cell.dataset, threat)
        attack = attack.as_released() if cell.as_released else attack
        attack = replace(attack, **dict([cell.change])) if cell.change else attack
        ingredients = {role: model.ingredient for role, model in models.items()}

        target = Target(models["target"].classifier, self.batch_size)
        starts = None
        with true_float32(self.device), explaining_memory():
            images = first_correct(target, candidates, self.images, self.device)
            ingredients["images"] = _describe_images(images, source)
            if cell.goal in attack.traits.starts_adversarial:
                wanted = wanted_classes(images.labels, classes)
                starts = find_starts(target, candidates, images.ids, wanted, self.seed, self.device)
                ingredients["starts"] = _describe_starts(starts, source)

        job = Job(
            attack=attack,
            threat=threat,
            classifier=models["target"].classifier,
            classes=classes,
            images=images,
            budget=self.budget or self.preset.budgets[cell.goal],
            counting=cell.counting,
            seed=self.seed,
            networks={role: models[role].classifier for role in attack.traits.networks},
            starts=starts.pixels if starts else None,
            device=self.device,
            batch_size=self.batch_size,
        )
        return Plan(job=job, experiment=self._describe(cell, job, source, ingredients), screening_calls=target.calls)

    def _describe(self, cell: Cell, job: Job, source: ImageSource, ingredients: dict[str, Ingredient]) -> Experiment:
        return Experiment(
            cell=cell.name,
            protocol=Protocol(
                preset=self.preset.name,
                image_source=source.name,
                images=self.images,
                budget=job.budget,
                counting=job.counting,
                seed=job.seed,
                device_kind=job.device.type,
            ),
            norm=job.threat.norm,
            goal=job.threat.goal,
            epsilon=job.threat.epsilon,
            attack=job.attack.name,
            attack_version=job.attack.version,
            settings=to_jsonable_python(asdict(job.attack)),
            runner_version=RUNNER_VERSION,
            ingredients=ingredients,
        )


def _describe_images(images: Images, source: ImageSource) -> Ingredient:
    title = f"{len(images):,} images"
    return Ingredient(name=source.name, grade=source.grade, checksum=images.checksum, title=title, source=source.name)


def _describe_starts(starts: Starts, source: ImageSource) -> Ingredient:
    return Ingredient(
        name=source.name,
        grade=Grade.STAND_IN if starts.blended else source.grade,
        checksum=tensor_checksum([starts.pixels]),
        title=f"{len(starts.pixels) - starts.blended:,} real, {starts.blended:,} blended",
        source=source.name,
    )
