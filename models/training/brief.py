"""Short training of classifiers."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.models.hardware import has_bfloat16
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import BriefRecipe, DistilledRecipe
from querybench.models.training.supervised import classifier_step
from querybench.models.training.trainer import TrainingSetup


def muon(
    module: nn.Module, *, weight_decay: float, momentum: float = 0.9, nesterov: bool = True
) -> torch.optim.Optimizer:
    from timm.optim import muon as library  # timm is slow to load.

    class Float32Muon(library.Muon):
        """timm orthogonalises in bfloat16, and its optimiser has no setting for that."""

        def step(self, closure: Any = None) -> Any:
            in_float32 = partial(library.zeropower_via_newtonschulz, dtype=torch.float32)
            with patch.object(library, "zeropower_via_newtonschulz", in_float32):
                return super().step(closure)  # type: ignore[no-untyped-call]

    groups: list[dict[str, Any]] = [
        {"params": [each for each in module.parameters() if each.ndim > 1]},
        {"params": [each for each in module.parameters() if each.ndim <= 1], "weight_decay": 0},
    ]
    kind = library.Muon if has_bfloat16(next(module.parameters()).device) else Float32Muon
    return kind(groups, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov)


def brief_step(recipe: BriefRecipe, setup: TrainingSetup) -> TrainStep:
    device = setup.images.pixels.device
    mixed = has_bfloat16(device)

    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16) if mixed else nullcontext():
            logits = setup.student(inputs)
        if not isinstance(recipe, DistilledRecipe):
            return functional.cross_entropy(logits.float(), labels)
        ours, theirs = (each.float() / recipe.temperature for each in (logits, setup.pool[1](inputs).detach()))
        return recipe.temperature**2 * functional.kl_div(ours.log_softmax(1), theirs.softmax(1), reduction="batchmean")

    optimiser = muon(
        setup.student, weight_decay=recipe.weight_decay, momentum=recipe.momentum, nesterov=recipe.nesterov
    )
    return replace(classifier_step(recipe, replace(setup, pool=setup.pool[:1]), loss_of=loss_of), optimiser=optimiser)
