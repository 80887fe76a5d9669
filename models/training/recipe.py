"""The settings of each kind of training."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Workload:
    """The images that one step sends through networks."""

    own: float  # forward and backward, through the network in training
    pool_forward: float = 0
    pool_backward: float = 0  # forward and backward


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    pool: tuple[str, ...] = ()  # the networks that it learns from, named without their dataset
    stored_as_half: bool = False  # halves the file; the weights are float32 again once loaded

    @abstractmethod
    def total_steps(self, training_images: int) -> int: ...

    @property
    @abstractmethod
    def workload(self) -> Workload: ...


@dataclass(frozen=True)
class StepDecay:
    epochs: tuple[int, ...]
    factor: float

    def __call__(self, epoch: float, total: float) -> float:
        return self.factor ** sum(epoch >= milestone for milestone in self.epochs)


@dataclass(frozen=True)
class CosineDecay:
    def __call__(self, epoch: float, total: float) -> float:
        return (1 + math.cos(math.pi * epoch / total)) / 2


@dataclass(frozen=True)
class OneCycle:
    peak: float = 0.2  # share of the training that the rate rises for

    def __call__(self, epoch: float, total: float) -> float:
        return min(epoch / total / self.peak, (1 - epoch / total) / (1 - self.peak))


@dataclass(frozen=True, kw_only=True)
class ClassifierRecipe(Recipe):
    """SGD with momentum on the cross-entropy of shifted and mirrored images."""

    epochs: int
    schedule: StepDecay | CosineDecay | OneCycle
    weight_decay: float
    learning_rate: float = 0.1
    momentum: float = 0.9
    nesterov: bool = False
    batch_size: int = 128
    max_shift: int = 4  # pixels

    def total_steps(self, training_images: int) -> int:
        return self.epochs * (training_images // self.batch_size)

    @property
    def workload(self) -> Workload:
        return Workload(own=self.batch_size)


@dataclass(frozen=True, kw_only=True)
class SimulatorRecipe(Recipe):
    """Algorithm 1 of the Simulator Attack paper. A task is the end of one Bandits attack on one pool network."""

    norm: Literal["l2", "linf"]
    goal: Literal["untargeted", "targeted"]
    steps: int = 3_000
    tasks_per_step: int = 30  # K
    pairs: int = 100  # V; the first half adapts, and the second tests
    attack_steps: tuple[int, int] = (100, 5_000)  # the least and the most
    images_per_attack: int = 100
    uses_per_task: int = 3  # on average
    inner_steps: int = 12  # T; with none, this is the vanilla Simulator's plain regression
    inner_rate: float = 0.01  # λ₁
    outer_rate: float = 1e-3  # λ₂
    weight_decay: float = 0

    def total_steps(self, training_images: int) -> int:
        return self.steps

    @property
    def workload(self) -> Workload:
        return Workload(
            own=self.tasks_per_step * self.pairs * (self.inner_steps + 1 if self.inner_steps else 2),
            pool_forward=self.tasks_per_step / self.uses_per_task * sum(self.attack_steps),
        )


@dataclass(frozen=True, kw_only=True)
class AutoencoderRecipe(Recipe):
    """Reptile, as Meta Attack uses it. A task is a batch of images with their gradients on one pool network."""

    steps: int = 800
    tasks_per_step: int = 3
    images_per_task: int = 640
    inner_steps: int = 5
    inner_rate: float = 0.01

    def total_steps(self, training_images: int) -> int:
        return self.steps

    @property
    def workload(self) -> Workload:
        images = self.tasks_per_step * self.images_per_task
        return Workload(own=images * self.inner_steps, pool_backward=images)
