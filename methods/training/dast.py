"""DaST: Zhou et al., "Data-free Substitute Training for Adversarial Attacks" (CVPR 2020), Algorithm 1.

A generator makes images, the target answers, and the substitute learns to answer alike. The generator seeks images on
which the two differ, and each of its branches seeks one class. Nothing here has a dataset or the target's network.

Where the released code departs from the paper, a setting of the recipe chooses between them:
- `distance`. Equation 5 has only the difference of the probabilities. The code adds it to the labels' cross-entropy,
  and until July 2020 it took the difference of their logarithms.
- `control_threshold`. The paper's α is constant. In the code it takes the control loss's value whenever that is low.
- `control_label` and `generator_rate`. The CIFAR-10 script controls by the target's answer and not by the branch, and
  never updates the generator.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.methods.oracle import Oracle
from querybench.models.architectures.generators import GENERATORS, Shape
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import SubstituteRecipe
from querybench.models.weights import build_seeded

# The step, the generated images, and the labels that the target and the substitute gave them.
Observer = Callable[[int, Tensor, Tensor, Tensor], None]


def distance(logits: Tensor, labels: Tensor, scores: Tensor | None, recipe: SubstituteRecipe) -> Tensor:
    """d(T, D). `scores` are the target's logits, which DaST-L does not have."""
    label_loss = functional.cross_entropy(logits, labels)
    if scores is None:
        return label_loss
    if recipe.distance == "equation_5":
        return logits.softmax(1).dist(scores.softmax(1))
    compared = torch.log_softmax if recipe.distance == "log_probabilities" else torch.softmax
    return label_loss + recipe.probability_weight * functional.mse_loss(compared(logits, 1), compared(scores, 1))


def dast_step(
    recipe: SubstituteRecipe, substitute: nn.Module, oracle: Oracle, shape: Shape, observe: Observer
) -> TrainStep:
    """`oracle` has one row, and gets each batch as that row's probes."""
    device, per_class = next(substitute.parameters()).device, recipe.batch_size // oracle.classes
    build = partial(GENERATORS[recipe.generator], oracle.classes, shape)
    generator = build_seeded(build, recipe.generator_seed).to(device)
    generator.requires_grad_(recipe.generator_rate > 0)
    branches = torch.arange(oracle.classes, device=device).repeat_interleave(per_class)
    control_weight = torch.tensor(recipe.control_weight, device=device)
    groups = [
        {"params": list(substitute.parameters()), "rate_factor": recipe.substitute_rate},
        {"params": list(generator.parameters()), "rate_factor": recipe.generator_rate},
    ]
    optimiser = torch.optim.Adam(groups, betas=(0.5, 0.999), fused=True)

    def backward_at(step: int) -> float:
        images = generator(per_class)
        scores = oracle.scores(images.detach()[None])[0] if recipe.access == "scores" else None
        labels = oracle.labels(images.detach()[None])[0] if scores is None else scores.argmax(1)

        guesses = substitute(images.detach())
        loss = distance(guesses, labels, scores, recipe)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

        if images.requires_grad:
            logits = substitute(images)
            control = functional.cross_entropy(logits, branches if recipe.control_label == "branch" else labels)
            generator_loss = torch.exp(-distance(logits, labels, scores, recipe)) + control_weight.clone() * control
            generator_loss.backward(inputs=list(generator.parameters()))
            control_weight.copy_(control.detach().where(control <= recipe.control_threshold, control_weight))
        observe(step, images.detach(), labels, guesses.argmax(1))
        return loss.item()

    return TrainStep(
        optimiser=optimiser,
        backward_at=backward_at,
        learning_rate_at=lambda _: 1.0,
        own_state={"control weight": control_weight, **generator.state_dict(prefix="generator.")},
    )
