"""Training of classifiers."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import starmap

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.hardware import is_out_of_memory
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import ClassifierRecipe
from querybench.models.training.trainer import TrainingSetup

FEWEST_AT_ONCE = 4  # Batch norm needs some.


def augment(pixels: Tensor, max_shift: int, mirrored: bool = True) -> Tensor:
    """Shift each image by its own offset, filling with black, and mirror half of them."""
    count, _, height, width = pixels.shape
    top, left = torch.randint(2 * max_shift + 1, (2, count), device=pixels.device)
    windows = functional.pad(pixels, [max_shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
    shifted = windows[torch.arange(count, device=pixels.device), :, top, left]
    return torch.where(torch.rand(count, 1, 1, 1, device=pixels.device) < 0.5 * mirrored, shifted.flip(3), shifted)


def shuffled_batches(images: Images, size: int) -> Callable[[int], Images]:
    """The batch for each step. Every epoch has an order of its own."""

    @lru_cache(maxsize=1)
    def batches(epoch: int) -> tuple[Tensor, ...]:
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(epoch))
        return tuple(order.to(images.pixels.device).split(size))

    def batch_at(step: int) -> Images:
        epoch, position = divmod(step, len(images) // size)
        return images[batches(epoch)[position]]

    return batch_at


def _as_in_torchvision(key: str, value: Tensor) -> tuple[str, Tensor]:
    """timm keeps VGG's second linear layer as a 1 × 1 convolution, under another name."""
    linear = key.replace("pre_logits.fc2.", "classifier.3.")
    return (key, value) if linear == key else (linear, value.squeeze())


def inherit(student: nn.Module, source: nn.Module) -> None:
    """Copy the weights that have the same name and shape in both."""
    own = student.state_dict()
    offered = dict(starmap(_as_in_torchvision, source.state_dict().items()))
    fitting = {key: value for key, value in offered.items() if key in own and own[key].shape == value.shape}
    if len(fitting) < len(own) / 2:
        raise QuerybenchError("The network to start from has another architecture. Name one that fits with --pool.")
    student.load_state_dict(fitting, strict=False)


def classifier_step(
    recipe: ClassifierRecipe,
    setup: TrainingSetup,
    inputs_of: Callable[[Images], Tensor] | None = None,
    loss_of: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> TrainStep:
    """`inputs_of` replaces the usual augmentation of a batch, and `loss_of(inputs, labels)` the plain loss."""
    batch_at, at_once = shuffled_batches(setup.images, recipe.batch_size), recipe.batch_size
    for source in setup.pool:
        inherit(setup.student, source)

    def plain_loss(inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(setup.student(inputs), labels)

    def backward_at(step: int) -> float:
        batch = batch_at(step)
        inputs = (
            inputs_of(batch) if inputs_of else to_unit_range(augment(batch.pixels, recipe.max_shift, recipe.mirrored))
        )
        nonlocal at_once
        while True:
            try:
                return accumulate(inputs, batch.labels)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or at_once <= FEWEST_AT_ONCE:
                    raise
            setup.student.zero_grad()
            at_once = math.ceil(at_once / 2)

    def accumulate(inputs: Tensor, labels: Tensor) -> float:
        """A batch that does not fit the device goes in parts, each with batch norm statistics of its own."""
        total = 0.0
        for part, its_labels in zip(inputs.split(at_once), labels.split(at_once), strict=True):
            loss = (loss_of or plain_loss)(part, its_labels) * (len(part) / len(inputs))
            loss.backward()
            total += loss.item()
        return total

    learning_rate_at = partial(recipe.learning_rate_at, steps=setup.steps)
    optimiser = torch.optim.SGD(
        setup.student.parameters(),
        momentum=recipe.momentum,
        nesterov=recipe.nesterov,
        weight_decay=recipe.weight_decay,
    )
    return TrainStep(optimiser=optimiser, backward_at=backward_at, learning_rate_at=learning_rate_at)
