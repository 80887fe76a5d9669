"""A plan is a job for the runner, with the experiment that names its record. Cells and users' models both get one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch
from pydantic import JsonValue
from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from querybench.benchmark.engine.job import Job, Stage, wanted_classes
from querybench.benchmark.engine.runner import RUNNER_VERSION
from querybench.benchmark.engine.screening import Sample
from querybench.benchmark.engine.starts import Starts
from querybench.benchmark.records.format import EarlierStage, Experiment, Grade, Ingredient, Protocol
from querybench.methods.attack import Attack
from querybench.methods.targets.compiling import fastest
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import Runtime
from querybench.models.classifier import Classifier
from querybench.models.tensors import tensor_checksum

PICTURED = 4


@dataclass(frozen=True)
class Described:
    network: nn.Module
    ingredient: Ingredient


@dataclass(frozen=True, kw_only=True)
class Plan:
    job: Job
    experiment: Experiment
    screening_calls: int
    calls_before: int  # all that the model saw for this plan, which its record's total includes
    audited: bool = False


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that a plan needs besides the attack."""

    protocol: Protocol
    threat: Threat
    target: Target
    classes: int
    sample: Sample
    ingredients: dict[str, Ingredient]  # the target's and the images', and any that only name the record
    find_starts: Callable[[Tensor], Starts]  # for the wanted classes
    device: torch.device
    wanted: Tensor | None = None
    pictured: bool = False
    runtime: Runtime = "auto"

    def plan(
        self, name: str, attack: Attack[Any], networks: Mapping[str, Described], before: tuple[Stage, ...] = ()
    ) -> Plan:
        protocol, threat, images = self.protocol, self.threat, self.sample.images
        ingredients = {role: each.ingredient for role, each in networks.items()}
        ingredients = {"target": self.ingredients["target"]} | ingredients | self.ingredients
        starts, calls = None, self.target.meter.calls
        if any(threat.goal in each.traits.starts_adversarial for each in (attack, *(stage.attack for stage in before))):
            starts = self.find_starts(wanted_classes(images.labels, self.classes))
            ingredients["starts"] = describe_starts(starts, ingredients["images"])
        job = Job(
            attack=attack,
            before=before,
            threat=threat,
            target=self.target,
            classes=self.classes,
            images=images,
            budget=protocol.budget,
            counting=protocol.counting,
            seed=protocol.seed,
            networks={
                role: self._network(each, [attack, *(stage.attack for stage in before)], role)
                for role, each in networks.items()
            },
            starts=starts.pixels if starts else None,
            wanted=self.wanted,
            pictured=PICTURED if self.pictured else 0,
            device=self.device,
            batch_size=self.target.pass_size,
        )
        experiment = Experiment(
            cell=name,
            protocol=protocol,
            norm=threat.norm,
            goal=threat.goal,
            epsilon=threat.epsilon if math.isfinite(threat.epsilon) else None,
            **describe_attack(attack),
            before=[EarlierStage(**describe_attack(stage.attack), cap=stage.cap) for stage in before],
            runner_version=RUNNER_VERSION,
            ingredients=ingredients,
        )
        calls = len(self.sample.predicted) + self.target.meter.calls - calls
        return Plan(job=job, experiment=experiment, screening_calls=calls, calls_before=calls)

    def _network(self, described: Described, attacks: list[Attack[Any]], role: str) -> nn.Module:
        only_asked = all(attack.traits.only_asks for attack in attacks if role in attack.traits.networks)
        if self.runtime == "torch" or not only_asked or not isinstance(described.network, Classifier):
            return described.network
        return fastest(described.network, self.sample.images.pixels[:1].to(self.device), described.ingredient.checksum)


def describe_attack(attack: Attack[Any]) -> dict[str, Any]:
    settings: dict[str, JsonValue] = to_jsonable_python(asdict(attack), fallback=repr)
    return {"attack": attack.name, "attack_version": attack.version, "settings": settings}


def describe_starts(starts: Starts, images: Ingredient) -> Ingredient:
    unreached = f", of which {len(starts.unreached):,} never in their class" if starts.unreached else ""
    return Ingredient(
        name=images.name,
        grade=Grade.STAND_IN if starts.blended else images.grade,
        checksum=tensor_checksum([starts.pixels]),
        title=f"{len(starts.pixels) - starts.blended:,} real, {starts.blended:,} blended{unreached}",
        source=images.source,
    )
