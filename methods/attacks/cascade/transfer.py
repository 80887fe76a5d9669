"""A few gradient steps on one of the surrogates."""

import torch
from torch import Tensor, nn

from querybench.methods.attack import Batch
from querybench.methods.attacks.cascade.state import CascadeState
from querybench.methods.geometry import per_image
from querybench.methods.guidance import VIEW_LOTS, margin_weights, transferable_gradients
from querybench.models.ensemble import members_of

GRADIENT_STEPS, STEP_SHARE, MOMENTUM = 4, 0.8, 0.75  # The share is of the radius.


def surrogates_of(batch: Batch) -> list[nn.Module]:
    return members_of(batch.networks["ensemble"]) if "ensemble" in batch.networks else []


def transfer_is_due(steps: Tensor) -> Tensor:
    """In the first 8 steps, and in 4 of each doubling after those."""
    return steps % (1 << (torch.frexp(steps.float()).exponent - 3).clamp(min=0)) == 0


def transferred(
    batch: Batch, state: CascadeState, where: Tensor, point: Tensor, radius: Tensor
) -> tuple[Tensor, Tensor]:
    """The new points of the rows in `where`, and the surrogate that made each."""
    threat, lots = batch.threat, batch.noise.lots(GRADIENT_STEPS, 1 + VIEW_LOTS, where=where)[where]
    clean, classes, answers, guide = (each[where] for each in (batch.clean, batch.classes, state.logits, state.guide))
    chosen = (state.trust[where].softmax(1).cumsum(1)[:, :-1] <= lots[:, 0, :1]).sum(1) * (batch.steps[where] > 0)

    def aim(logits: Tensor, rows: Tensor) -> Tensor:
        """The margin against the classes that the surrogate and the target find likeliest."""
        return margin_weights(threat, (logits + answers[rows]) / 2, classes[rows])

    for views in lots[..., 1:].unbind(1):
        guide = MOMENTUM * guide + transferable_gradients(surrogates_of(batch), chosen, point, views, aim)
        point = threat.project(point + per_image(STEP_SHARE * radius) * threat.steepest(guide), clean, radius)
    state.guide = state.guide.index_put((where,), guide)
    return point, chosen
