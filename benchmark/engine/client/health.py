"""The health check: ask again, and compare.

A user's model is asked a few questions whose answers are known. That notices one that breaks down or is replaced, and
a service that mixes up its replies. For a compiled module, the module as given is asked some of the run's own queries.
"""

from collections import deque

import torch
from torch import Tensor

from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.target import Target
from querybench.methods.targets.tolerance import are_leading, differ, tolerance
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError

CHECKED = 4  # questions in a check
CALLS_BETWEEN_CHECKS = 1_000  # Counting calls, and not seconds, keeps the total the same from run to run.
DRIFT = 0.02  # in any probability, and as a share of the spread of the logits
# For a randomised model. A question must get one class in all trial pairs, and then lose by so many of so many rounds.
TRIAL_PAIRS = 4
ROUNDS = 36
LOST_BY = 12
# For a compiled module
SAMPLED_EVERY = 61  # calls; a prime, so that it falls on other images each time
COMPILED_DRIFT = 1e-3


class ModelChangedError(QuerybenchError):
    """The answers since the last check are not to be trusted."""


class MiscompiledError(ModelChangedError):
    """No answer of the compiled form is to be trusted."""


class HealthCheck:
    def __init__(self, model: Target) -> None:
        self.pass_size: int | None = None  # by default the model's own
        self._model = model
        self._checked_at = model.counter.calls

    @property
    def is_due(self) -> bool:
        return self._model.counter.calls >= self._checked_at + CALLS_BETWEEN_CHECKS

    def check(self) -> None:
        """It costs nothing if the model has not been asked since the last time."""
        if self._model.counter.calls != self._checked_at:
            self._ask_again()
        self._checked_at = self._model.counter.calls

    def agree(self, earlier: Tensor, now: Tensor) -> bool:
        """Whether two answers of a model that is not randomised differ by no more than its rounding."""
        rounding = tolerance(earlier, 2 * self._model.logit_slack)
        labels = earlier.argmax(1)
        keeps_label = _lead(now, labels) > (_lead(earlier, labels) - rounding).clamp(max=0)
        keeps_probabilities = (earlier.softmax(1) - now.softmax(1)).abs().amax(1) <= DRIFT + rounding
        # Saturated probabilities hide a change that the logits show. One rounded probability may flip by chance.
        change = (earlier - now).where(are_leading(earlier) & are_leading(now), 0).abs().amax(1)
        moved = change > tolerance(earlier, DRIFT) + rounding
        return bool((keeps_label & keeps_probabilities).all() and moved.sum() < 2)

    def observe(self, points: Tensor, logits: Tensor) -> None:
        """Is told each new answer."""

    def check_failures(self, points: Tensor) -> None:
        """Is told the last point of each image that an attack has failed on."""

    def _ask_again(self) -> None:
        raise NotImplementedError


class KnownAnswers(HealthCheck):
    def __init__(self, model: Target, questions: Tensor, logits: Tensor) -> None:
        """From questions that the model answered while it was sound: the clearest, in as many classes as can be."""
        super().__init__(model)
        self._generator = seeded_generator(0, "canaries", 0, questions.device)
        labels = logits.argmax(1)
        order = _lead(logits, labels).argsort(descending=True, stable=True)
        earlier_of_its_class = (labels[order, None] == labels[order]).tril(-1).sum(1)
        chosen = order[earlier_of_its_class.argsort(stable=True)[:CHECKED]]
        self._questions = questions[chosen]
        self._logits = logits[chosen]
        if model.randomised:
            self._keep_the_steady()
        self._checked_at = model.counter.calls

    def _keep_the_steady(self) -> None:
        """Each is asked in pairs of copies, within which replies that are mixed up are still right."""
        pairs = self._questions[:, None].repeat(1, 2, 1, 1, 1)
        trials = torch.stack([torch.cat([self._ask(pair) for _ in range(TRIAL_PAIRS)]) for pair in pairs])
        first_labels = trials[:, :1].argmax(2).expand(trials.shape[:2])
        steady = (_lead(trials, first_labels) > 0).all(1)
        self._questions = self._questions[steady]
        self._logits = trials[steady, 0]

    def _ask_again(self) -> None:
        if self._model.randomised:
            is_well = self._keeps_its_labels()
        else:
            is_well = self.agree(self._logits, self._model(self._questions, pass_size=self.pass_size))
        if not is_well:
            raise ModelChangedError(
                "The model now gives other answers to the probe inputs than it did at the outset. It has broken "
                "down, changed, or mixed up its replies, or it is stateful and refuses an image that it has seen. What "
                "it said since the last check is discarded. Mend it, and run the same command to go on."
            )

    def _keeps_its_labels(self) -> bool:
        if not len(self._questions):
            return True
        labels = self._logits.argmax(1)
        behind = torch.zeros_like(labels)
        for _ in range(ROUNDS):
            behind += torch.where(_lead(self._ask(self._questions), labels) > 0, -1, 1)
            if behind.max() < 0:
                break
        return bool(behind.max() < LOST_BY)

    def _ask(self, questions: Tensor) -> Tensor:
        return self._model(questions, [self._generator] * len(questions), self.pass_size)


class SameAsGiven(HealthCheck):
    """A trace leaves out what Python decides from the pixels, and some edits in place."""

    def __init__(self, compiled: Target, given: Target, check_of_given: HealthCheck | None) -> None:
        super().__init__(compiled)
        self.given = given
        self.check_of_given = check_of_given  # for when the run falls back on that
        self._sample: deque[tuple[Tensor, Tensor]] = deque(maxlen=CHECKED)
        self._seen = 0

    def observe(self, points: Tensor, logits: Tensor) -> None:
        for row in range(-self._seen % SAMPLED_EVERY, len(points), SAMPLED_EVERY):
            self._sample.append((points[row].clone(), logits[row].clone()))
        self._seen += len(points)

    def check_failures(self, points: Tensor) -> None:
        self._compare(points, self._model(points, pass_size=self.pass_size))

    def _ask_again(self) -> None:
        if self._sample:
            points, logits = map(torch.stack, zip(*self._sample, strict=True))
            self._sample.clear()
            self._compare(points, logits)

    def _compare(self, points: Tensor, compiled: Tensor) -> None:
        if differ(self.given(points, pass_size=self.pass_size), compiled, COMPILED_DRIFT):
            raise MiscompiledError


def _lead(logits: Tensor, labels: Tensor) -> Tensor:
    return Threat("linf", "targeted").margin(logits.flatten(end_dim=-2), labels.flatten()).view_as(labels)
