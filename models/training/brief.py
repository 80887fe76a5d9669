"""Short training of classifiers."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from querybench.models.training.loop import Lesson
from querybench.models.training.recipe import BriefRecipe
from querybench.models.training.supervised import teach_classifier
from querybench.models.training.trainer import Course


def teach_briefly(recipe: BriefRecipe, course: Course) -> Lesson:
    from timm.optim.muon import Muon  # timm is slow to load.

    device = course.images.pixels.device
    mixed = device.type == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)

    def in_mixed_precision(inputs: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16) if mixed else nullcontext():
            logits: Tensor = course.student(inputs)
        return logits.float()

    parameters = list(course.student.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [each for each in parameters if each.ndim > 1]},
        {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0},
    ]
    optimiser = Muon(groups, weight_decay=recipe.weight_decay, momentum=recipe.momentum, nesterov=recipe.nesterov)
    return replace(teach_classifier(recipe, course, forward=in_mixed_precision), optimiser=optimiser)
