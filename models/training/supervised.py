"""Training of classifiers."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from querybench.models.datasets.images import to_unit_range
from querybench.models.training.loop import Lesson
from querybench.models.training.recipe import ClassifierRecipe
from querybench.models.training.trainer import Course


def augment(pixels: Tensor, max_shift: int) -> Tensor:
    """Shift each image by its own offset, filling with black, and mirror half of them."""
    count, _, height, width = pixels.shape
    top, left = torch.randint(2 * max_shift + 1, (2, count), device=pixels.device)
    windows = functional.pad(pixels, [max_shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
    shifted = windows[torch.arange(count, device=pixels.device), :, top, left]
    return torch.where(torch.rand(count, 1, 1, 1, device=pixels.device) < 0.5, shifted.flip(3), shifted)


def teach_classifier(recipe: ClassifierRecipe, course: Course) -> Lesson:
    images = course.images

    @lru_cache(maxsize=1)
    def batches(epoch: int) -> tuple[Tensor, ...]:
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(epoch))
        return tuple(order.to(images.pixels.device).split(recipe.batch_size))

    def backward_at(step: int) -> float:
        epoch, position = divmod(step, len(images) // recipe.batch_size)
        batch = images[batches(epoch)[position]]
        logits = course.student(to_unit_range(augment(batch.pixels, recipe.max_shift)))
        loss = functional.cross_entropy(logits, batch.labels)
        loss.backward()
        return loss.item()

    def learning_rate_at(step: int) -> float:
        return recipe.learning_rate * recipe.schedule(recipe.epochs * (step + 0.5) / course.steps, recipe.epochs)

    optimiser = torch.optim.SGD(
        course.student.parameters(),
        momentum=recipe.momentum,
        nesterov=recipe.nesterov,
        weight_decay=recipe.weight_decay,
    )
    return Lesson(optimiser=optimiser, backward_at=backward_at, learning_rate_at=learning_rate_at)
