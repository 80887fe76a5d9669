"""Judges the successes that an attack claims."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.geometry import PIXELS
from querybench.methods.randomness import Streams
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat

# A projection in float32 can miss the ball by a few units in the last place.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 2e-7
REPEATS = 20  # of a success against a randomised target


@dataclass(frozen=True, kw_only=True)
class Judgement:
    rejection: str | None
    distance: float
    survives_8_bits: bool  # still adversarial and in the ball once rounded
    holds: float | None  # against a randomised target, the share of repeated answers that are adversarial
    calls: int


class WitnessedTarget(Target):
    """A randomised target that remembers which points fooled it. Asking again could not confirm that."""

    def __init__(
        self, classifier: Callable[..., Tensor], batch_size: int, streams: Streams, threat: Threat, classes: Tensor
    ) -> None:
        super().__init__(classifier, batch_size, streams)
        self._threat, self._classes = threat, classes
        self._fooled_by: defaultdict[int, set[int]] = defaultdict(set)

    def __call__(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        assert rows is not None
        logits = super().__call__(images, rows)
        fooled = self._threat.is_adversarial(logits.argmax(-1), self._classes[rows])
        for row, fingerprint in zip(rows[fooled].tolist(), _fingerprints(images[fooled]), strict=True):
            self._fooled_by[row].add(fingerprint)
        return logits

    def was_fooled_by(self, images: Tensor, rows: Tensor) -> Tensor:
        pairs = zip(rows.tolist(), _fingerprints(images), strict=True)
        return torch.tensor([fingerprint in self._fooled_by[row] for row, fingerprint in pairs], device=rows.device)

    def forget(self, rows: Tensor) -> None:
        assert self._streams
        self._streams.forget(rows)
        for row in rows.tolist():
            self._fooled_by.pop(row, None)


def _fingerprints(images: Tensor) -> list[int]:
    return [hash(image.tobytes()) for image in images.cpu().numpy()]


def outer_radius(threat: Threat) -> float:
    return threat.epsilon * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def judge(
    target: Target, threat: Threat, claimed: Tensor, clean: Tensor, classes: Tensor, rows: Tensor | None = None
) -> list[Judgement]:
    """Against a randomised target one wrong answer counts, as in the paper. `rows` is needed only there."""
    calls_before = target.calls
    in_range = ((claimed >= 0) & (claimed <= 1)).all(PIXELS)
    claimed = claimed.nan_to_num().clamp(0, 1)  # Those rejected above must not upset the target.
    rounded = (claimed * 255).round() / 255
    limit = outer_radius(threat)

    distances = threat.distance(claimed, clean)
    holds: Sequence[float | None] = [None] * len(claimed)
    if isinstance(target, WitnessedTarget) and rows is not None:
        fooled, not_fooled = target.was_fooled_by(claimed, rows), "it never fooled the target"
        answers = [threat.is_adversarial(target(claimed, rows).argmax(-1), classes) for _ in range(REPEATS)]
        holds = [count / REPEATS for count in torch.stack(answers).sum(0).tolist()]
        rounded_logits = target(rounded, rows)
    else:
        logits, rounded_logits = target(torch.cat([claimed, rounded])).chunk(2)
        not_fooled = "it does not fool the target when asked again"
        borderline = (threat.margin(logits, classes) > -target.logit_slack * logits.abs().amax(-1)) & (distances > 0)
        fooled = threat.is_adversarial(logits.argmax(-1), classes) | borderline
    survives = threat.is_adversarial(rounded_logits.argmax(-1), classes)
    survives &= threat.distance(rounded, clean) <= limit

    faults = {
        "it has pixels outside [0, 1]": ~in_range,
        "it is outside the ball": distances > limit,
        not_fooled: ~fooled,
    }
    return [
        Judgement(
            rejection=next((fault for fault, present in zip(faults, found, strict=True) if present), None),
            distance=distance,
            survives_8_bits=survived,
            holds=share,
            calls=(target.calls - calls_before) // len(claimed),
        )
        for found, distance, survived, share in zip(
            torch.stack(list(faults.values()), 1).tolist(), distances.tolist(), survives.tolist(), holds, strict=True
        )
    ]
