"""Reptile training of Meta Attack's auto-encoder on the gradients of the pool.

As in the authors' code, one auto-encoder serves both norms and both goals, and the outer step goes all the way to the
mean of the adapted weights. They store gradients for half the training set and keep the epoch with the lowest last
loss. Here gradients are computed as needed, on the whole set, and the final weights are kept.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.methods.attacks.meta import shortfall
from querybench.methods.geometry import standardised
from querybench.methods.threat import Threat
from querybench.models.datasets.images import to_unit_range
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import AutoencoderRecipe
from querybench.models.training.supervised import augment
from querybench.models.training.trainer import TrainingSetup

GRADIENT_BATCH = 16  # DenseNet-190 needs 5 GiB for this many


def gradient_maps(network: nn.Module, pixels: Tensor, labels: Tensor) -> Tensor:
    """Each image's gradient of the untargeted loss, over its standard deviation. It is zero if the network errs."""
    maps = []
    for images, classes in zip(pixels.split(GRADIENT_BATCH), labels.split(GRADIENT_BATCH), strict=True):
        images = images.detach().requires_grad_()
        maps += torch.autograd.grad(shortfall(Threat("l2", "untargeted"), network(images), classes).sum(), images)
    return standardised(torch.cat(maps))


def adapt(learner: nn.Module, pixels: Tensor, maps: Tensor, recipe: AutoencoderRecipe) -> float:
    """Fit `learner` to one task, in place, and return the loss that it had before."""
    optimiser, losses = torch.optim.Adam(learner.parameters(), recipe.inner_rate), []
    for _ in range(recipe.inner_steps):
        optimiser.zero_grad()
        loss = functional.mse_loss(learner(pixels), maps)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses[0]


def autoencoder_step(recipe: AutoencoderRecipe, setup: TrainingSetup) -> TrainStep:
    def backward_at(step: int) -> float:
        learners, losses = [deepcopy(setup.student) for _ in range(recipe.tasks_per_step)], []
        for learner in learners:
            network = setup.pool[int(torch.randint(len(setup.pool), ()))]
            images = setup.images[torch.randint(len(setup.images), (recipe.images_per_task,))]
            pixels = to_unit_range(augment(images.pixels, max_shift=0))
            losses.append(adapt(learner, pixels, gradient_maps(network, pixels, images.labels), recipe))
        for parameter, *adapted in zip(*(module.parameters() for module in (setup.student, *learners)), strict=True):
            parameter.grad = (parameter - torch.stack(adapted).mean(0)).detach()
        return sum(losses) / len(losses)

    optimiser = torch.optim.SGD(setup.student.parameters())
    return TrainStep(optimiser=optimiser, backward_at=backward_at, learning_rate_at=lambda _: 1.0)
