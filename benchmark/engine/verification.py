"""Judges the successes that an attack claims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.geometry import PIXELS, in_unit_range, per_image
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat, rivals_of

# A projection in float32 can miss the ball by a few units in the last place.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 2e-7
REPEATS = 20  # of a success against a randomised target
SHRINKINGS = 100
OFF_A_LEVEL = 1e-3  # less than the 1/257 of a level by which 16-bit values differ


@dataclass(frozen=True, kw_only=True)
class Rules:
    sound: bool = False  # as in a job
    randomised: bool = False
    takes_8_bits: bool = False
    blurred: bool = False

    @classmethod
    def of(cls, target: Target, *, sound: bool) -> "Rules":
        return cls(sound=sound, randomised=target.randomised, takes_8_bits=target.takes_8_bits, blurred=target.blurred)

    @property
    def measures_luck(self) -> bool:
        """By the paper's rule one wrong answer counts, and how often it recurs is found out only now."""
        return self.randomised and not self.sound

    @property
    def calls(self) -> int:
        """For one claim."""
        return REPEATS + 1 if self.measures_luck else 2


@dataclass(frozen=True, kw_only=True)
class Judgement:
    rejection: str | None
    distance: float
    image: Tensor  # the one to keep: in 8 bits if nothing is lost by that
    answer: int | None  # the class that the target gave it, if that met the goal
    survives_8_bits: bool  # Rounded into the ball, it fools the target by more than rounding.
    holds: float | None  # against a randomised target, the share of repeated answers that are adversarial
    calls: int

    @property
    def for_its_outcome(self) -> dict[str, object]:
        found = {name: getattr(self, name) for name in ("distance", "survives_8_bits", "holds", "answer")}
        verdict = {"success": not self.rejection, "rejection": self.rejection, "verification_calls": self.calls}
        return {**verdict, **({} if self.rejection else found)}


def outer_radius(threat: Threat) -> float:
    return threat.epsilon * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def is_allowed(points: Tensor, clean: Tensor, threat: Threat) -> Tensor:
    return in_unit_range(points) & (threat.distance(points, clean) <= outer_radius(threat))


def rounded_into_ball(points: Tensor, clean: Tensor, threat: Threat) -> Tensor:
    """Whole levels from 0 to 255. Where rounding would leave the ball, the change is first shrunk until it does not."""
    levels, limit = (255 * points).round(), outer_radius(threat)
    was_inside = threat.distance(points, clean) <= limit
    for step in range(1, SHRINKINGS + 1):
        if not (outside := was_inside & (threat.distance(levels / 255, clean) > limit)).any():
            break
        levels = (255 * points.lerp(clean, step / SHRINKINGS)).round().where(per_image(outside), levels)
    return levels


def judge(
    ask: Callable[[Tensor], Tensor],
    logit_slack: float,
    threat: Threat,
    claimed: Tensor,
    clean: Tensor,
    classes: Tensor,
    rules: Rules = Rules(),
    witnessed: Tensor | None = None,
) -> list[Judgement]:
    """`witnessed` has the share of its answers in the search with which each of the very points fooled the target."""
    shares = claimed.new_zeros(len(claimed)) if witnessed is None else witnessed
    in_range, fooled_before = in_unit_range(claimed), shares > 0
    claimed = claimed.nan_to_num().clamp(0, 1)  # Those rejected above must not upset the target.
    levels, limit = rounded_into_ball(claimed, clean, threat), outer_radius(threat)
    distances, rounded = threat.distance(claimed, clean), levels / 255

    holds: Sequence[float | None] = shares.tolist() if rules.randomised else [None] * len(claimed)
    if rules.measures_luck:
        repeats = torch.stack([ask(claimed) for _ in range(REPEATS)], 1)
        counts = threat.is_adversarial(repeats.argmax(-1), classes[:, None]).sum(1)
        holds, rounded_logits = [count / REPEATS for count in counts.tolist()], ask(rounded)
        logits = repeats.take_along_dim(threat.margin(repeats, classes).argmax(1)[:, None, None], 1)[:, 0]
    else:
        logits, rounded_logits = ask(torch.cat([claimed, rounded])).chunk(2)
    margins = threat.margin(logits, classes)
    borderline = (margins > -logit_slack * logits.abs().amax(-1)) & (distances > 0)
    if rules.sound:  # Only rounding is forgiven: a point that never fooled the target may not lean on a tie.
        fools = (margins > 0) | ((borderline | rules.blurred) & fooled_before)
    else:
        fools = threat.is_adversarial(logits.argmax(-1), classes) | borderline
    survives = threat.margin(rounded_logits, classes) > logit_slack * rounded_logits.amax(-1).abs().clamp(min=1)
    survives = (survives & (threat.distance(rounded, clean) <= limit)) | rules.takes_8_bits
    steady = classes.new_tensor([share in (None, 1) for share in holds], dtype=torch.bool)
    in_8_bits = (survives & steady & _is_8_bits(clean)) | rules.takes_8_bits

    faults = {"it has pixels outside [0, 1]": ~in_range, "it is outside the ball": distances > limit}
    if rules.randomised:
        faults["it never fooled the target"] = ~fooled_before
    else:
        faults["it does not fool the target when asked again"] = ~fools
    by_rounded = survives & (in_8_bits | ~fools) & (threat.margin(rounded_logits, classes) > 0)
    rivals = rivals_of(rounded_logits.where(by_rounded[:, None], logits), classes)
    answers = classes if threat.targeted else rivals.where(fools | by_rounded, -1)
    columns = torch.stack([*faults.values(), survives, in_8_bits], 1).tolist(), distances.tolist(), answers.tolist()
    return [
        Judgement(
            rejection=next((fault for fault, present in zip(faults, found, strict=True) if present), None),
            distance=distance,
            image=levels[row].byte() if as_levels else claimed[row],
            answer=None if answer < 0 else answer,
            survives_8_bits=survived,
            holds=holds[row],
            calls=rules.calls,
        )
        for row, ((*found, survived, as_levels), distance, answer) in enumerate(zip(*columns, strict=True))
    ]


def _is_8_bits(images: Tensor) -> Tensor:
    return (255 * images - (255 * images).round()).abs().amax(PIXELS) < OFF_A_LEVEL
