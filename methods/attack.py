"""The interface that every attack implements. The attack proposes; the framework counts and judges."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from querybench.methods.oracle import Oracle
from querybench.methods.randomness import Noise
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import Access, Counting, Goal, Norm
from querybench.models.errors import QuerybenchError

# A gradient needs a whole network's activations, so an attack that takes one sizes its batches as if it sent this many.
GRADIENT_PROBES = 50


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an attack supports and what it needs."""

    norms: tuple[Norm, ...] = ("l2", "linf")
    goals: tuple[Goal, ...] = ("untargeted", "targeted")
    access: Access = "scores"
    bounded: bool = True  # False for an attack that has no radius and is judged by the distance it reaches
    networks: tuple[str, ...] = ()  # the roles of its own networks, such as "surrogate"
    optional: tuple[str, ...] = ()  # further roles, which it uses if it is given them
    only_asks: bool = False  # It takes no gradient and no weights from those, so they may be compiled.
    starts_adversarial: tuple[Goal, ...] = ()  # the goals for which it sets out from an image that already meets them
    starts_optional: bool = False  # It does without such an image if none is found, and its origin is then `clean`.
    needs_scores: bool = True  # False if it asks for scores, but also works on a model that gives labels as those

    def supports(self, threat: Threat) -> bool:
        return threat.norm in self.norms and threat.goal in self.goals


@dataclass(frozen=True, kw_only=True)
class Batch:
    """All that an attack may use. Its images come and go between steps, so each is at a step of its own."""

    clean: Tensor
    classes: Tensor  # the true class if untargeted, the wanted class if targeted
    origin: Tensor  # where to set out from: `clean`, unless the attack starts adversarial
    steps: Tensor  # how many each image has completed
    threat: Threat
    oracle: Oracle
    noise: Noise
    networks: Mapping[str, nn.Module]

    def is_adversarial(self, predicted: Tensor) -> Tensor:
        return self.threat.is_adversarial(predicted, self.classes.view(-1, *[1] * (predicted.ndim - 1)))

    def advance(self, images: Tensor, gradient: Tensor, step_size: Tensor | float) -> Tensor:
        """Take the steepest step along `gradient`, and return to the ball and to [0, 1]."""
        return self.threat.project(images + step_size * self.threat.steepest(gradient), self.clean)

    def full(self, value: float, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.clean.new_full((len(self.clean), *shape), value, dtype=dtype)


@dataclass(kw_only=True)
class State:
    """What an attack remembers between steps. Every field of a subclass is a tensor with one row for each image."""

    in_place: ClassVar[tuple[str, ...]] = ()  # large fields, whose rows stay put while other images come and go

    current: Tensor  # the iterate, which is the result once the attack claims success

    def trace(self, row: int) -> list[float] | None:
        """Measurements on one image, for its record."""
        return None

    def ended_in(self, row: int) -> str | None:
        """For an attack of several stages, the one that an image is in."""
        return None

    def select(self, rows: Tensor) -> Self:
        return replace(self, **{name: tensor[rows] for name, tensor in vars(self).items()})

    def to(self, device: torch.device | str) -> Self:
        return replace(self, **{name: tensor.detach().to(device) for name, tensor in vars(self).items()})

    def join(self, other: Self) -> Self:
        return replace(self, **{name: torch.cat([tensor, vars(other)[name]]) for name, tensor in vars(self).items()})


StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True, kw_only=True)
class Attack(ABC, Generic[StateT]):
    """A subclass is a frozen dataclass whose fields are its settings. All of them go into the record."""

    name: ClassVar[str]
    traits: ClassVar[Traits] = Traits()
    version: ClassVar[int] = 1  # Raise it whenever the outcomes change, so that old records are not reused.

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        """The attack with the settings of the published tables."""
        return cls()

    @classmethod
    def for_images(cls, threat: Threat, shape: Sequence[int], counting: Counting) -> Self:
        """The attack for a user's model. Under the paper's counting it keeps the authors' settings and faults."""
        return cls.as_published("", threat) if counting == "paper" else cls.suited_to(threat, shape)

    @classmethod
    def suited_to(cls, threat: Threat, shape: Sequence[int]) -> Self:
        """With settings that follow the radius and the images' shape, and without the released code's faults."""
        return cls.as_published("", threat)

    def as_released(self) -> "Attack[Any]":
        """The attack that the authors' code computes, where that is not the one in their paper."""
        return self

    @property
    def probes(self) -> int:
        """The most points for one image in one request. The runner sizes its batches by it."""
        return 1

    @property
    def period(self) -> int:
        """Images join a batch only every so many steps, so that the costly steps of all fall together."""
        return 1

    def capacity(self, networks: Mapping[str, nn.Module]) -> int:
        """How many images fit in memory at once, for an attack whose state is large."""
        return sys.maxsize

    @abstractmethod
    def start(self, batch: Batch) -> StateT: ...

    @abstractmethod
    def step(self, batch: Batch, state: StateT) -> Tensor:
        """Update `state`, and return a mask of the images for which `state.current` is claimed as a success."""

    def check_usable(self, threat: Threat, networks: Collection[str], *, has_starts: bool) -> None:
        traits = self.traits
        if not traits.supports(threat):
            raise QuerybenchError(
                f"{self.name} has no {threat.goal} {threat.norm} form. "
                f"It supports {' and '.join(traits.goals)} attacks in {' and '.join(traits.norms)}."
            )
        if traits.bounded and math.isinf(threat.epsilon):
            raise QuerybenchError(f"{self.name} needs a radius. Give one, or use adba, rays or hopskipjump.")
        if missing := [role for role in traits.networks if role not in networks]:
            raise QuerybenchError(f"{self.name} needs a network of its own. Give it a {' and a '.join(missing)}.")
        if threat.goal in traits.starts_adversarial and not (has_starts or traits.starts_optional):
            raise QuerybenchError(f"{self.name} sets out from images that already meet the goal. Give it starts.")
