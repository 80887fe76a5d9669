"""Trains a registry model by its recipe."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.nn import functional

from querybench.models.classifier import Classifier, accuracy
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.registry import Model
from querybench.models.training.loop import fit
from querybench.models.training.recipe import Recipe
from querybench.models.training.trained_weights import Trained, TrainingReport, save_trained


def augment(pixels: Tensor, max_shift: int) -> Tensor:
    """Shift each image by its own offset, filling with black, and mirror half of them."""
    count, _, height, width = pixels.shape
    top, left = torch.randint(2 * max_shift + 1, (2, count), device=pixels.device)
    windows = functional.pad(pixels, [max_shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
    shifted = windows[torch.arange(count, device=pixels.device), :, top, left]
    return torch.where(torch.rand(count, 1, 1, 1, device=pixels.device) < 0.5, shifted.flip(3), shifted)


def train(
    model: Model, device: torch.device, *, steps: int | None = None, approve: Callable[[float], None] | None = None
) -> Path:
    """Train `model` and return its weights file. With `steps`, the schedule is squeezed into that many."""
    if not isinstance(model.weights, Trained) or model.dataset is None:
        raise QuerybenchError(f"{model.name} has no training recipe. `querybench list models` shows which models do.")
    recipe, dataset = model.weights.recipe, DATASETS[model.dataset]
    recipe_steps = recipe.epochs * (dataset.sizes["train"] // recipe.batch_size)
    if steps is not None and steps > recipe_steps:
        raise QuerybenchError(f"The recipe of {model.name} has {recipe_steps:,} steps. --steps can only shorten it.")
    steps = steps or recipe_steps
    destination = model.weights.path_for(steps)
    if destination.exists():
        return destination
    training_set, test_set = dataset.load("train"), dataset.load("test")
    checkpoint = destination.with_suffix(".checkpoint")
    try:
        lock = FileLock(destination.with_suffix(".lock")).acquire(blocking=False)
    except Timeout as error:
        raise QuerybenchError(f"Another process is training {model.name}. Wait for it, or stop it first.") from error
    with lock:
        classifier = _optimise(model, recipe, training_set, steps, checkpoint, device, approve)
        stored_type = torch.float16 if recipe.stored_as_half else torch.float32
        tensors = {
            key: tensor.to("cpu", stored_type if tensor.is_floating_point() else tensor.dtype).contiguous()
            for key, tensor in classifier.network.state_dict().items()
        }
        classifier.network.load_state_dict(tensors)  # The accuracy must be that of the rounded weights.
        report = TrainingReport(
            steps=steps,
            recipe_steps=recipe_steps,
            recipe=repr(recipe),
            training_set=training_set.checksum,
            clean_accuracy=accuracy(classifier, test_set, device),
        )
        save_trained(destination, tensors, report)
        checkpoint.unlink(missing_ok=True)
    return destination


def _optimise(
    model: Model,
    recipe: Recipe,
    images: Images,
    steps: int,
    checkpoint: Path,
    device: torch.device,
    approve: Callable[[float], None] | None,
) -> Classifier:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        classifier = Classifier(model.build(), model.preprocessing).to(device)
    pixels, labels = images.pixels.to(device), images.labels.to(device)

    @lru_cache(maxsize=1)
    def batches(epoch: int) -> tuple[Tensor, ...]:
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(epoch))
        return tuple(order.to(device).split(recipe.batch_size))

    def loss_at(step: int) -> Tensor:
        epoch, position = divmod(step, len(images) // recipe.batch_size)
        rows = batches(epoch)[position]
        return functional.cross_entropy(
            classifier(to_unit_range(augment(pixels[rows], recipe.max_shift))), labels[rows]
        )

    def learning_rate_at(step: int) -> float:
        return recipe.learning_rate * recipe.schedule(recipe.epochs * (step + 0.5) / steps, recipe.epochs)

    optimiser = torch.optim.SGD(
        classifier.parameters(), momentum=recipe.momentum, nesterov=recipe.nesterov, weight_decay=recipe.weight_decay
    )
    fit(
        classifier,
        optimiser,
        steps=steps,
        loss_at=loss_at,
        learning_rate_at=learning_rate_at,
        checkpoint=checkpoint,
        identity=f"{recipe} {images.checksum}",
        title=model.name,
        approve=approve,
    )
    return classifier
