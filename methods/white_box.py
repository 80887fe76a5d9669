"""Attacks that follow a network's true gradient. They train and check defences, and never go through the oracle."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from querybench.methods.threat import Threat, cross_entropy


def pgd_iterates(
    classifier: Callable[[Tensor], Tensor],
    threat: Threat,
    clean: Tensor,
    classes: Tensor,
    *,
    start: Tensor,
    steps: int,
    step_size: float,
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,
) -> Iterator[Tensor]:
    """Projected steepest steps on a loss of the classes (Madry et al., 2018). Yields the images after each step."""
    current, direction = start, -1 if threat.targeted else 1
    for _ in range(steps):
        with torch.enable_grad():
            images = current.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(classifier(images), classes).sum(), images)
        current = threat.project(current + direction * step_size * threat.steepest(gradient), clean)
        yield current
