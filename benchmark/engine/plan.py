"""A plan is a job for the runner, with the experiment that names its record."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_jsonable_python
from torch import nn

from querybench.benchmark.engine.runner import RUNNER_VERSION, Job
from querybench.benchmark.engine.starts import Starts
from querybench.benchmark.records.format import Experiment, Grade, Ingredient, Protocol
from querybench.methods.attack import Attack
from querybench.models.tensors import tensor_checksum

PICTURED = 4


@dataclass(frozen=True)
class Described:
    classifier: nn.Module
    ingredient: Ingredient
    served: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    job: Job
    experiment: Experiment
    screening_calls: int
    audited: bool


def describe_experiment(name: str, job: Job, protocol: Protocol, ingredients: dict[str, Ingredient]) -> Experiment:
    return Experiment(
        cell=name,
        protocol=protocol,
        norm=job.threat.norm,
        goal=job.threat.goal,
        epsilon=job.threat.epsilon if math.isfinite(job.threat.epsilon) else None,
        attack=job.attack.name,
        attack_version=job.attack.version,
        settings=settings_of(job.attack),
        runner_version=RUNNER_VERSION,
        ingredients=ingredients,
    )


def settings_of(attack: Attack[Any]) -> dict[str, JsonValue]:
    settings: dict[str, JsonValue] = to_jsonable_python(asdict(attack), fallback=repr)
    return settings


def describe_starts(starts: Starts, source: str, grade: Grade) -> Ingredient:
    unreached = f", of which {len(starts.unreached):,} never in their class" if starts.unreached else ""
    return Ingredient(
        name=source,
        grade=Grade.STAND_IN if starts.blended else grade,
        checksum=tensor_checksum([starts.pixels]),
        title=f"{len(starts.pixels) - starts.blended:,} real, {starts.blended:,} blended{unreached}",
        source=source,
    )
