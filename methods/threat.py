"""What an attacker wants, and how far it may move an image."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from querybench.methods.geometry import PIXELS, length, per_image, unit
from querybench.methods.vocabulary import Goal, Norm
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True)
class Threat:
    """`classes` below holds each image's true class if untargeted, and its wanted class if targeted."""

    norm: Norm
    goal: Goal
    epsilon: float = math.inf  # in pixels from 0 to 1; infinite for attacks that have no radius

    def __post_init__(self) -> None:
        if not self.epsilon > 0:
            raise QuerybenchError(f"ε must be positive, not {self.epsilon}.")
        if self.norm == "linf" and 1 < self.epsilon < math.inf:
            raise QuerybenchError(
                f"Pixels run from 0 to 1, but ε = {self.epsilon:g}. Did you mean {self.epsilon:g}/255?"
            )

    @property
    def targeted(self) -> bool:
        return self.goal == "targeted"

    def distance(self, images: Tensor, clean: Tensor) -> Tensor:
        return length(images - clean) if self.norm == "l2" else (images - clean).abs().amax(PIXELS)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1, in this norm, that gains most along `gradient`."""
        return unit(gradient) if self.norm == "l2" else gradient.sign()

    def project(self, images: Tensor, clean: Tensor, radius: Tensor | None = None) -> Tensor:
        """Project on the ball around `clean`, then clip to [0, 1]. `radius` replaces ε, image by image."""
        limit = per_image(clean.new_full((len(clean),), self.epsilon) if radius is None else radius.to(clean.dtype))
        change = images - clean
        if self.norm == "l2":
            change *= (limit / per_image(length(change))).clamp(max=1)
        else:
            change.clamp_(-limit, limit)
        return (clean + change).clamp_(0, 1)

    def is_adversarial(self, predicted: Tensor, classes: Tensor) -> Tensor:
        return predicted == classes if self.targeted else predicted != classes

    def margin(self, logits: Tensor, classes: Tensor) -> Tensor:
        """How far the logits are past the decision boundary. It is positive where the goal is met."""
        return self._lead(logits, classes, torch.amax)

    def log_odds(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Of meeting the goal, if a class were drawn by the softmax."""
        return self._lead(logits, classes, torch.logsumexp)

    def gain(self, logits: Tensor, classes: Tensor) -> Tensor:
        """What a search raises: the margin, or if targeted the log-odds, which rank as the class's probability does."""
        return self.log_odds(logits, classes) if self.targeted else self.margin(logits, classes)

    def _lead(self, logits: Tensor, classes: Tensor, pool: Callable[[Tensor, int], Tensor]) -> Tensor:
        index = _class_index(logits, classes)
        lead = logits.gather(-1, index).squeeze(-1) - pool(logits.scatter(-1, index, -torch.inf), -1)
        return lead if self.targeted else -lead


def rivals_of(logits: Tensor, classes: Tensor) -> Tensor:
    """For each logit vector, the best class but its own."""
    return logits.scatter(-1, _class_index(logits, classes), -torch.inf).argmax(-1)


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """One loss for each logit vector. It stays in float32, whose saturation shapes the published counts."""
    return -functional.log_softmax(logits, -1).gather(-1, _class_index(logits, classes)).squeeze(-1)


def _class_index(logits: Tensor, classes: Tensor) -> Tensor:
    return classes.view(-1, *[1] * (logits.ndim - 1)).expand(*logits.shape[:-1], 1)
