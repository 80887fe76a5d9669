"""Judges the successes that an attack claims."""

from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.geometry import PIXELS
from querybench.methods.target import Target
from querybench.methods.threat import Threat

# A projection in float32 can miss the ball by a few units in the last place.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 2e-7
# In another batch the same image gets slightly different logits. This is a share of the largest one.
LOGIT_SLACK = 1e-5
CALLS_PER_CLAIM = 2


@dataclass(frozen=True, kw_only=True)
class Judgement:
    rejection: str | None
    distance: float
    survives_8_bits: bool  # still adversarial and in the ball once rounded


def judge(target: Target, threat: Threat, claimed: Tensor, clean: Tensor, classes: Tensor) -> list[Judgement]:
    in_range = ((claimed >= 0) & (claimed <= 1)).all(PIXELS)
    claimed = claimed.nan_to_num().clamp(0, 1)  # Those rejected above must not upset the target.
    rounded = (claimed * 255).round() / 255
    limit = threat.epsilon * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK

    distances = threat.distance(claimed, clean)
    logits = target(claimed)
    borderline = (threat.margin(logits, classes) > -LOGIT_SLACK * logits.abs().amax(-1)) & (distances > 0)
    fooled = threat.is_adversarial(logits.argmax(-1), classes) | borderline
    survives = threat.is_adversarial(target(rounded).argmax(-1), classes) & (threat.distance(rounded, clean) <= limit)

    faults = {
        "it has pixels outside [0, 1]": ~in_range,
        "it is outside the ball": distances > limit,
        "it does not fool the target when asked again": ~fooled,
    }
    return [
        Judgement(
            rejection=next((fault for fault, present in zip(faults, found, strict=True) if present), None),
            distance=distance,
            survives_8_bits=survived,
        )
        for found, distance, survived in zip(
            torch.stack(list(faults.values()), 1).tolist(), distances.tolist(), survives.tolist(), strict=True
        )
    ]
