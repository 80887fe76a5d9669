"""Judges the successes that an attack claims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.geometry import PIXELS, per_image
from querybench.methods.threat import Threat

# A projection in float32 can miss the ball by a few units in the last place.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 2e-7
REPEATS = 20  # of a success against a randomised target
SHRINKINGS = 100


@dataclass(frozen=True, kw_only=True)
class Judgement:
    rejection: str | None
    distance: float
    levels: Tensor  # the point in 8 bits
    survives_8_bits: bool  # `levels` are in the ball, and fool the target by more than rounding
    holds: float | None  # against a randomised target, the share of repeated answers that are adversarial
    calls: int

    @property
    def for_its_outcome(self) -> dict[str, object]:
        found = {"distance": self.distance, "survives_8_bits": self.survives_8_bits, "holds": self.holds}
        verdict = {"success": not self.rejection, "rejection": self.rejection, "verification_calls": self.calls}
        return {**verdict, **({} if self.rejection else found)}


def outer_radius(threat: Threat) -> float:
    return threat.epsilon * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def rounded_into_ball(adversarial: Tensor, clean: Tensor, threat: Threat) -> Tensor:
    """8-bit levels. Where rounding would leave the ball, the change is first shrunk until it does not."""
    levels = (255 * adversarial).round()
    for step in range(1, SHRINKINGS + 1):
        if not (outside := threat.distance(levels / 255, clean) > outer_radius(threat)).any():
            break
        levels = (255 * adversarial.lerp(clean, step / SHRINKINGS)).round().where(per_image(outside), levels)
    return levels.byte()


def judge(
    ask: Callable[[Tensor], Tensor],
    logit_slack: float,
    threat: Threat,
    claimed: Tensor,
    clean: Tensor,
    classes: Tensor,
    witnessed: Tensor | None = None,
) -> list[Judgement]:
    """Against a randomised target one wrong answer counts, as in the paper. `witnessed` says which claims got one."""
    in_range = ((claimed >= 0) & (claimed <= 1)).all(PIXELS)
    claimed = claimed.nan_to_num().clamp(0, 1)  # Those rejected above must not upset the target.
    levels, limit = rounded_into_ball(claimed, clean, threat), outer_radius(threat)
    distances, rounded = threat.distance(claimed, clean), levels / 255

    holds: Sequence[float | None] = [None] * len(claimed)
    if witnessed is not None:
        fooled, not_fooled = witnessed, "it never fooled the target"
        answers = [threat.is_adversarial(ask(claimed).argmax(-1), classes) for _ in range(REPEATS)]
        holds = [count / REPEATS for count in torch.stack(answers).sum(0).tolist()]
        rounded_logits = ask(rounded)
    else:
        logits, rounded_logits = ask(torch.cat([claimed, rounded])).chunk(2)
        not_fooled = "it does not fool the target when asked again"
        borderline = (threat.margin(logits, classes) > -logit_slack * logits.abs().amax(-1)) & (distances > 0)
        fooled = threat.is_adversarial(logits.argmax(-1), classes) | borderline
    survives = threat.margin(rounded_logits, classes) > logit_slack * rounded_logits.amax(-1).abs().clamp(min=1)
    survives &= threat.distance(rounded, clean) <= limit

    faults = {
        "it has pixels outside [0, 1]": ~in_range,
        "it is outside the ball": distances > limit,
        not_fooled: ~fooled,
    }
    columns = torch.stack(list(faults.values()), 1).tolist(), distances.tolist(), levels, survives.tolist(), holds
    return [
        Judgement(
            rejection=next((fault for fault, present in zip(faults, found, strict=True) if present), None),
            distance=distance,
            levels=its_levels,
            survives_8_bits=survived,
            holds=share,
            calls=2 if witnessed is None else REPEATS + 1,
        )
        for found, distance, its_levels, survived, share in zip(*columns, strict=True)
    ]
