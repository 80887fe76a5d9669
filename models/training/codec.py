"""Training of ComDefend's codec, on clean images.

As in the code of the Simulator Attack's authors, the code is not binarised in training and Adam starts afresh in each
epoch. They keep the checkpoint that best defends the very test images that are later attacked. Here the last is kept.
"""

from functools import partial
from typing import cast

import torch
from torch.nn import functional

from querybench.models.datasets.images import to_unit_range
from querybench.models.defences.comdefend import Codec
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import CodecRecipe
from querybench.models.training.supervised import shuffled_batches
from querybench.models.training.trainer import TrainingSetup


def codec_step(recipe: CodecRecipe, setup: TrainingSetup) -> TrainStep:
    codec = cast(Codec, setup.student.network)
    batch_at = shuffled_batches(setup.images, recipe.batch_size)
    optimiser = torch.optim.Adam(codec.parameters(), betas=(0.5, 0.999))

    def backward_at(step: int) -> float:
        if step % (len(setup.images) // recipe.batch_size) == 0:
            optimiser.state.clear()
        pixels = to_unit_range(batch_at(step).pixels).contiguous(memory_format=torch.channels_last)
        scores = codec.encode(pixels)
        code = (scores - recipe.noise * torch.randn_like(scores)).sigmoid()
        loss = functional.mse_loss(codec.decode(code), pixels) + recipe.code_penalty * code.square().mean()
        loss.backward()
        return loss.item()

    learning_rate_at = partial(recipe.learning_rate_at, steps=setup.steps)
    return TrainStep(optimiser=optimiser, backward_at=backward_at, learning_rate_at=learning_rate_at)
