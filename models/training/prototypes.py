"""The Prototype Conformity Loss: Mustafa et al., "Adversarial Defense by Restricting the Hidden Space of Deep Neural
Networks" (ICCV 2019), as the Simulator Attack's authors ran it.

After plain training, the last two layers' features are pulled towards a centre for their class and pushed away from
the centres of the others. No adversarial example is involved.

Where their released code departs from that paper:
- The centres that pull and those that push are two independent sets.
- The second stage goes on with the first one's optimiser, at its last rate. The rates that it declares take no effect.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.models.datasets.images import to_unit_range
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import PrototypeRecipe
from querybench.models.training.supervised import augment, classifier_step, shuffled_batches
from querybench.models.training.trainer import TrainingSetup


def conformity_loss(features: Tensor, labels: Tensor, own: Tensor, others: Tensor, repulsion_weight: float) -> Tensor:
    attraction = (features - own[labels]).square().sum(1)
    distances = features.square().sum(1, keepdim=True) - 2 * features @ others.T + others.square().sum(1)
    repulsion = distances.scatter(1, labels[:, None], 0).sum(1) / (len(others) - 1)
    return (attraction - repulsion_weight * repulsion).mean()


def prototype_step(recipe: PrototypeRecipe, setup: TrainingSetup) -> TrainStep:
    """The student's `fc` must come from `with_prototype_head`."""
    count = len(setup.images)
    plain_steps = setup.steps - setup.steps * recipe.conformity_steps(count) // recipe.total_steps(count)
    plain = classifier_step(recipe, replace(setup, steps=plain_steps))
    batch_at = shuffled_batches(setup.images, recipe.conformity_batch_size)

    layer = setup.student.network.get_submodule("fc.0")
    generator = torch.Generator().manual_seed(0)
    # For the layer's input and then its output: the centres that pull, and those that push.
    centres = [
        torch.randn(2, setup.classes, width, generator=generator).to(setup.images.pixels.device).requires_grad_()
        for width in reversed(layer.get_parameter("weight").shape)
    ]
    rates = centres[0].new_tensor([recipe.attraction_rate, recipe.repulsion_rate / recipe.repulsion_weight])
    rates /= recipe.conformity_weight

    def backward_at(step: int) -> float:
        if step < plain_steps:
            return plain.backward_at(step)
        batch = batch_at(step)
        logits, features = _logits_and_features(setup.student, layer, to_unit_range(augment(batch.pixels, 0)))
        loss = functional.cross_entropy(logits, batch.labels)
        for values, (own, others) in zip(features, centres, strict=True):
            loss = loss + recipe.conformity_weight * conformity_loss(
                values, batch.labels, own, others, recipe.repulsion_weight
            )
        loss.backward()
        for both in centres:
            assert both.grad is not None
            both.detach().sub_(rates[:, None, None] * both.grad)
            both.grad = None
        return loss.item()

    return TrainStep(
        optimiser=plain.optimiser,
        backward_at=backward_at,
        learning_rate_at=lambda step: plain.learning_rate_at(step) if step < plain_steps else recipe.conformity_rate,
        own_state={f"centres {number}": both for number, both in enumerate(centres)},
    )


def _logits_and_features(student: nn.Module, layer: nn.Module, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
    features: list[Tensor] = []
    with layer.register_forward_hook(lambda _, inputs, output: features.extend([inputs[0], output])):
        return student(pixels), features
