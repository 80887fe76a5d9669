"""Decides whether a success that an attack claims is one. This is the definition of success."""

from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.geometry import PIXELS, in_unit_range, per_image
from querybench.methods.targets.compiling import AGREEMENT
from querybench.methods.targets.target import Generators, Target
from querybench.methods.targets.tolerance import tolerance
from querybench.methods.threat import Threat, rivals_of

# A projection in float32 can miss the ball by a few units in the last place.
RELATIVE_SLACK = 1e-5
ABSOLUTE_SLACK = 2e-7
REPEATS = 20  # of a success against a randomised target
SHRINKINGS = 100
OFF_A_LEVEL = 1e-3  # less than the 1/257 of a level by which 16-bit values differ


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


def calls_to_verify(target: Target, *, sound: bool) -> int:
    """One claim. By the paper's rule one wrong answer counts, and how often it recurs is found out only then."""
    return REPEATS + 1 if target.randomised and not sound else 2


def verify(
    target: Target,
    threat: Threat,
    claimed: Tensor,
    clean: Tensor,
    classes: Tensor,
    *,
    sound: bool = False,
    seen_to_fool: Tensor | None = None,
    generators: Generators = None,
    pass_size: int | None = None,
) -> list[Judgement]:
    """Ask the target as given about each claimed point, and about that point rounded to 8 bits.

    `sound` is as in a job. `seen_to_fool` has the share of its answers in the search with which each of the very points
    fooled the target.
    """
    ask = target.as_given or target
    slack = target.logit_slack + (2 * AGREEMENT if target.as_given else 0)
    shares = claimed.new_zeros(len(claimed)) if seen_to_fool is None else seen_to_fool
    exact = claimed.nan_to_num().clamp(0, 1)  # A claim that is rejected for its pixels must not upset the target.
    levels = rounded_into_ball(exact, clean, threat)
    distances = threat.distance(exact, clean)

    holds = shares.double()
    if target.randomised and not sound:
        repeats = torch.stack([ask(exact, generators, pass_size) for _ in range(REPEATS)], 1)
        holds = threat.is_adversarial(repeats.argmax(-1), classes[:, None]).sum(1).double() / REPEATS
        most_adversarial = threat.margin(repeats, classes).argmax(1)
        logits = repeats.take_along_dim(most_adversarial[:, None, None], 1)[:, 0]
        rounded_logits = ask(levels / 255, generators, pass_size)
    else:
        twice = generators and [*generators, *generators]
        logits, rounded_logits = ask(torch.cat([exact, levels / 255]), twice, pass_size).chunk(2)

    margins = threat.margin(logits, classes)
    is_borderline = (margins > -tolerance(logits, slack)) & (distances > 0) & logits.diff().any(-1)
    if sound:  # Rounding is forgiven, but a point that never fooled the target may not lean on a tie.
        # Nor does a refusal disprove what this very model has said, as it may refuse whatever it has seen before.
        is_refused = ~logits.diff().any(-1) & (target.as_given is None)
        fools = (margins > 0) | ((is_borderline | is_refused | target.blurred) & (shares > 0))
    else:
        fools = threat.is_adversarial(logits.argmax(-1), classes) | is_borderline

    faults = {
        "it has pixels outside [0, 1]": ~in_unit_range(claimed),
        "it is outside the ball": distances > outer_radius(threat),
    }
    if target.randomised:
        faults["it never fooled the target"] = shares <= 0
    else:
        faults["it does not fool the target when asked again"] = ~fools

    # The rest decides only what is kept of a success.
    rounded_margins = threat.margin(rounded_logits, classes)
    survives = rounded_margins > slack * rounded_logits.amax(-1).abs().clamp(min=1)
    survives = (survives & is_allowed(levels / 255, clean, threat)) | target.takes_8_bits
    is_steady = (holds == 1) | (not target.randomised)
    in_8_bits = (survives & is_steady & _is_8_bits(clean)) | target.takes_8_bits
    by_rounded = survives & (in_8_bits | ~fools) & (rounded_margins > 0)
    rivals = rivals_of(rounded_logits.where(by_rounded[:, None], logits), classes)
    answers = classes if threat.targeted else rivals.where(fools | by_rounded, -1)

    # On a GPU each tensor that is read makes the host wait, so they go in one.
    columns = [distances, holds, answers, survives, in_8_bits, *faults.values()]
    rows = torch.stack([column.double() for column in columns], 1).tolist()
    return [
        Judgement(
            rejection=next((fault for fault, is_found in zip(faults, found, strict=True) if is_found), None),
            distance=distance,
            image=levels[row].byte() if as_levels else exact[row],
            answer=None if answer < 0 else int(answer),
            survives_8_bits=bool(survived),
            holds=share if target.randomised else None,
            calls=calls_to_verify(target, sound=sound),
        )
        for row, (distance, share, answer, survived, as_levels, *found) in enumerate(rows)
    ]


def outer_radius(threat: Threat) -> float:
    return threat.epsilon * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def is_allowed(points: Tensor, clean: Tensor, threat: Threat) -> Tensor:
    return in_unit_range(points) & (threat.distance(points, clean) <= outer_radius(threat))


def rounded_into_ball(points: Tensor, clean: Tensor, threat: Threat) -> Tensor:
    """Whole levels from 0 to 255. Where rounding would leave the ball, the change is first shrunk until it does not."""
    levels = (255 * points).round()
    limit = outer_radius(threat)
    was_inside = threat.distance(points, clean) <= limit
    for step in range(1, SHRINKINGS + 1):
        outside = was_inside & (threat.distance(levels / 255, clean) > limit)
        if not outside.any():
            break
        levels = (255 * points.lerp(clean, step / SHRINKINGS)).round().where(per_image(outside), levels)
    return levels


def _is_8_bits(images: Tensor) -> Tensor:
    return (255 * images - (255 * images).round()).abs().amax(PIXELS) < OFF_A_LEVEL
