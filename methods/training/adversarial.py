"""Adversarial training: Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks" (ICLR 2018), as
the Simulator Attack's authors ran it.

Where their released code departs from that paper:
- The inner attack starts next to the image, and not anywhere in the ball. It sees batch norm in evaluation mode.
- The images are not augmented.
"""

import torch
from torch import Tensor

from querybench.methods.threat import Threat
from querybench.methods.white_box import pgd_iterates
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import AdversarialRecipe
from querybench.models.training.supervised import augment, classifier_step
from querybench.models.training.trainer import TrainingSetup


def adversarial_step(recipe: AdversarialRecipe, setup: TrainingSetup) -> TrainStep:
    threat = Threat("linf", "untargeted", recipe.epsilon)

    def attacked(batch: Images) -> Tensor:
        clean = to_unit_range(augment(batch.pixels, recipe.max_shift) if recipe.augmented else batch.pixels)
        *_, examples = pgd_iterates(
            setup.student.eval(),
            threat,
            clean,
            batch.labels,
            start=clean + recipe.start_noise * torch.randn_like(clean),
            steps=recipe.attack_steps,
            step_size=recipe.attack_step_size,
        )
        setup.student.train()
        return examples

    return classifier_step(recipe, setup, attacked)
