"""Notices a model that breaks down in mid-run, or a service that mixes up its replies, from a few known answers."""

import torch
from torch import Tensor

from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError

CANARIES = 4
CALLS_BETWEEN_CHECKS = 1_000  # Counting calls, and not seconds, keeps the total the same from run to run.
DRIFT = 0.02  # in any probability
# For a randomised model. A canary must get one class in all trial pairs, and then lose by so many of so many rounds.
TRIAL_PAIRS, ROUNDS, LOST_BY = 4, 36, 12


class BreakdownError(QuerybenchError):
    """The answers since the last check are not to be trusted."""


class Canaries:
    pass_size: int | None = None  # by default the target's own

    def __init__(self, target: Target, questions: Tensor, logits: Tensor) -> None:
        """From questions that the model answered while it was sound: the clearest, in as many classes as can be."""
        self._target, self._generator = target, seeded_generator(0, "canaries", 0, questions.device)
        order, labels = _lead(logits, logits.argmax(1)).argsort(descending=True, stable=True), logits.argmax(1)
        before = (labels[order, None] == labels[order]).tril(-1).sum(1)
        chosen = order[before.argsort(stable=True)[:CANARIES]]
        self._questions, self._logits = questions[chosen], logits[chosen]
        if target.randomised:  # Replies that are mixed up within a pair of copies are still right.
            pairs = self._questions[:, None].repeat(1, 2, 1, 1, 1)
            trials = torch.stack([torch.cat([self._ask(pair) for _ in range(TRIAL_PAIRS)]) for pair in pairs])
            steady = (_lead(trials, trials[:, :1].argmax(2).expand(trials.shape[:2])) > 0).all(1)
            self._questions, self._logits = self._questions[steady], trials[steady, 0]
        self._checked_at = target.meter.calls

    @property
    def due(self) -> bool:
        return self._target.meter.calls >= self._checked_at + CALLS_BETWEEN_CHECKS

    def check(self) -> None:
        """It costs nothing if the model has not been asked since the last time."""
        if self._target.meter.calls != self._checked_at and len(self._questions) and not self._are_well():
            raise BreakdownError(
                "The model now gives other answers to the test questions than it did at the outset. It has broken "
                "down, changed, or mixed up its replies. What it said since the last check is discarded. Mend it, "
                "and run the same command to go on."
            )
        self._checked_at = self._target.meter.calls

    def agree(self, earlier: Tensor, now: Tensor) -> bool:
        """Whether two answers of a model that is not randomised differ by no more than its rounding."""
        labels, rounding = earlier.argmax(1), 2 * self._target.logit_slack * earlier.abs().amax(1).clamp(min=1)
        close = (earlier.softmax(1) - now.softmax(1)).abs().amax(1) <= DRIFT + rounding
        return bool((close & (_lead(now, labels) > (_lead(earlier, labels) - rounding).clamp(max=0))).all())

    def _are_well(self) -> bool:
        if not self._target.randomised:
            return self.agree(self._logits, self._ask(self._questions))
        labels = self._logits.argmax(1)
        behind = torch.zeros_like(labels)
        for _ in range(ROUNDS):
            behind += torch.where(_lead(self._ask(self._questions), labels) > 0, -1, 1)
            if behind.max() < 0:
                break
        return bool(behind.max() < LOST_BY)

    def _ask(self, questions: Tensor) -> Tensor:
        return self._target(questions, [self._generator] * len(questions), self.pass_size)


def _lead(logits: Tensor, labels: Tensor) -> Tensor:
    return Threat("linf", "targeted").margin(logits.flatten(end_dim=-2), labels.flatten()).view_as(labels)
