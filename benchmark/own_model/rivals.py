"""Are we feeding the model what it wants? Other feedings race ours, on the images that screening has tried."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from scipy import special
from torch import Tensor

from querybench.benchmark.engine.screening import Candidates, predict
from querybench.benchmark.own_model.examination import EXAMINED
from querybench.benchmark.own_model.feeding import Feeding, rivals_of
from querybench.benchmark.own_model.target import OwnModel
from querybench.methods.targets.meter import CapReachedError
from querybench.methods.targets.target import Target
from querybench.models.errors import QuerybenchError
from querybench.models.user.outputs import NO_ANSWER, labels_of

CHANCE = 0.002  # that a rival which is no better passes one test; it takes nine gains and no loss
MARGIN = 0.03  # of the images, which a rival must gain besides
SEEING = 0.15  # Cohen's kappa, which it must reach too
UNBEATABLE = 0.9  # an accuracy
# So many of the images that ours gets wrong and right are asked, and so many rivals go on.
HEATS = ((8, 0, 8), (8, 4, 5), (16, 12, 3))
MOST_RACED = 400  # images; a rival that leads without proof is followed so far
SHOWN_FOR_SPREAD = 16
# How much the scores may vary between the images, as a share of how much they do between the classes, and be numb:
# if all images get one class; if there are only a few, and noise counts among them; and if they get several classes.
NUMB, NUMB_FOR_FEW, NUMB_FOR_SEVERAL = 0.3, 0.1, 0.01


def clearly_better(rival: Tensor, ours: Tensor, chance: float = CHANCE) -> bool:
    """By the sign test, from which of the same images each gets right."""
    gained, lost = int((rival & ~ours).sum()), int((ours & ~rival).sum())
    return gained > lost and bool(special.bdtr(lost, gained + lost, 0.5) <= chance)


@dataclass
class Race:
    model: OwnModel
    journal: Target  # keeps the model's answers
    candidates: Candidates
    seed: int
    _answers: dict[Feeding, dict[int, int]] = field(default_factory=dict)
    _refused: list[Feeding] = field(default_factory=list)

    def check(self, predicted: Tensor) -> None:
        """Raises if the model is misfed. `predicted` are its labels for the first candidates, as we feed it."""
        labels = self.candidates.labels
        if labels is not None:
            _check_shifts(predicted, labels[: len(predicted)], self.model.reading.classes)
            self._check_accuracy(predicted[:MOST_RACED], labels)
        if labels is None or len(labels[: len(predicted)].unique()) > 1:
            self._check_variety(predicted)

    @property
    def _rivals(self) -> list[Feeding]:
        return rivals_of(self.model.feeding, self.model.opened, self.candidates.shape[0])

    def _check_accuracy(self, predicted: Tensor, labels: Tensor) -> None:
        ours, rivals = predicted == labels[: len(predicted)], self._rivals
        most = min(len(labels), MOST_RACED)
        if ours.double().mean() >= UNBEATABLE or 0.5 ** int((~ours).sum() * most / len(ours)) > CHANCE:
            return
        groups = [(~ours).nonzero().flatten(), ours.nonzero().flatten()]

        def accuracy(rival: Feeding, parts: Sequence[Tensor]) -> float:
            """Estimated from a part of each group. One that is not asked is taken for right."""
            shares = [(self._ask(rival, rows) == labels[rows]).double().mean().nan_to_num(1) for rows in parts]
            return sum(float(share) * len(group) for share, group in zip(shares, groups, strict=True)) / len(ours)

        for *sizes, places in HEATS:
            parts = [group[:size] for group, size in zip(groups, sizes, strict=True)]
            leads = {rival: accuracy(rival, parts) - float(ours.double().mean()) for rival in rivals}
            rivals = sorted((each for each in rivals if leads[each] > 1e-9), key=lambda each: -leads[each])[:places]
        while rivals:
            rows = torch.arange(len(ours))
            right = {rival: self._ask(rival, rows) == labels[rows] for rival in rivals}
            gains = {rival: int(right[rival].sum() - ours.sum()) for rival in rivals}
            seeing = [rival for rival in rivals if _sees(self._ask(rival, rows), labels[rows])]
            rivals = sorted((each for each in seeing if gains[each] >= MARGIN * len(rows)), key=lambda r: -gains[r])
            if best := next((rival for rival in rivals if clearly_better(right[rival], ours)), None):
                raise QuerybenchError(
                    f"The model seems to want its input another way: it gets {int(ours.sum()):,} of {len(rows):,} "
                    f"images right as it is fed, and {int(right[best].sum()):,} {self._advice(best)}"
                )
            if not rivals or len(ours) == most:
                return
            rivals, more = rivals[:1], torch.arange(len(ours), min(most, 2 * len(ours)))
            ours = torch.cat([ours, self._predict(more) == labels[more]])

    def _check_variety(self, predicted: Tensor) -> None:
        """Images without labels may well be of one class.

        So noise must get that class too, or their scores must hardly differ although a rival tells them apart.
        """
        model = self.model
        only, *others = given = (set(predicted.tolist()) - {NO_ANSWER}) or {NO_ANSWER}
        logits, few = model.examined.logits, len(predicted) < EXAMINED
        blind = not others and set(labels_of(logits).tolist()) <= {only, NO_ANSWER}
        if few:
            suspect = blind and _are_numb(logits, NUMB_FOR_FEW) and model.reading.kind != "labels"
        else:  # The first questions are the clean images.
            suspect = blind or _are_numb(logits[:EXAMINED], NUMB_FOR_SEVERAL if others else NUMB)
        if not suspect or model.opened.registered or (others and self.candidates.labels is not None):
            return
        rows = torch.arange(min(len(predicted), SHOWN_FOR_SPREAD))
        # Another order of the channels would scramble the answers for images of one class, and so shows nothing.
        ours = model.feeding
        rescaled = [each for each in self._rivals if (each.bgr, each.channels_last) == (ours.bgr, ours.channels_last)]
        commonest = {rival: _commonest(self._ask(rival, rows)) for rival in rescaled}
        varied = [rival for rival in rescaled if commonest[rival] <= 2 / 3 * _commonest(predicted[rows])]
        if not blind:  # Misfed, a sound model can be torn between two classes.
            varied = [each for each in varied if len(self._ask(each, rows).unique()) >= min(3, model.reading.classes)]
        best = min(varied, key=commonest.__getitem__, default=None)
        if not blind and not best:
            return
        cause = (
            f"Its answers vary {self._advice(best)}"
            if best
            else "Check its weights, and see --input-range 0-255, --mean and --std for pixels other than 0 to 1."
        )
        images = f"{len(predicted):,} images"
        if others:
            raise QuerybenchError(
                f"The model gives nearly the same scores, and only {len(given):,} classes, for all {images}. {cause} "
                "If it is fed as it wants, give labels or pass --force."
            )
        if only == NO_ANSWER:
            raise QuerybenchError(
                f"The model abstains, or gives its top classes equal scores, for all {images}. {cause}"
            )
        raise QuerybenchError(
            f"The model gives one class, {only}, for all {images}, and so would pass for robust. {cause} If they "
            "really are of one class, give their labels or pass --force."
        )

    def _advice(self, best: Feeding) -> str:
        ours = self.model.feeding.options
        if not best.options:
            return f"with plain pixels from 0 to 1. Leave out {ours}."
        constants = " Those are the usual constants, so give your own if they differ." if any(best.mean) else ""
        instead = f" in place of {ours}" if ours else ""
        return f"with {best.options}{' (BGR)' if best.bgr else ''}. Pass that{instead}.{constants}"

    def _ask(self, rival: Feeding, rows: Tensor) -> Tensor:
        """A rival that the model refuses gets nothing right."""
        known = self._answers.setdefault(rival, {})
        new = [row for row in rows.tolist() if row not in known]
        if new and not any(_is_as_foreign(rival, each, self.model.feeding) for each in self._refused):
            try:
                known.update(zip(new, self._predict(torch.tensor(new), rival).tolist(), strict=True))
            except CapReachedError:
                raise
            except QuerybenchError:
                self._predict(rows[:1])  # If ours fails too, the model is down, which says nothing about the rival.
                self._refused.append(rival)
        return torch.tensor([known.get(row, NO_ANSWER) for row in rows.tolist()], dtype=torch.long)

    def _predict(self, rows: Tensor, rival: Feeding | None = None) -> Tensor:
        # The journal knows an answer by its question, so it must see the pixels as they are fed.
        with self.model.already_fed():
            feed = rival or self.model.feeding
            return predict(self.journal, self.candidates, rows, self.model.device, self.seed, feed)


def _is_as_foreign(rival: Feeding, refused: Feeding, ours: Feeding) -> bool:
    """Whether it would be refused too. A service takes many seconds over each refusal, with its retries."""
    if refused.channels_last != ours.channels_last:
        return rival.channels_last == refused.channels_last
    ends = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(-1, 3, 1, 1)
    return bool(rival(ends).min() <= refused(ends).min() and rival(ends).max() >= refused(ends).max())


def _check_shifts(predicted: Tensor, labels: Tensor, classes: int) -> None:
    causes = {
        1: "The model seems to begin with a background class. Add 1 to each label, or name it first in --classes",
        -1: "The labels seem to count from 1, or from a background class. Take 1 off each, or mend --classes",
    }
    for shift, cause in causes.items():
        ours, shifted = predicted == labels, predicted == labels + shift
        possible = labels.min() + shift >= 0 and labels.max() + shift < classes
        # A misfed model hits the next class now and then.
        if possible and clearly_better(shifted, ours) and shifted.sum() > 3 * ours.sum():
            raise QuerybenchError(
                f"{cause}: it then gets {int(shifted.sum()):,} of {len(labels):,} right, not {int(ours.sum()):,}."
            )


def _sees(predicted: Tensor, labels: Tensor) -> bool:
    """Blind answers beat a wrong order of the classes too, or a weak model on data with one large class."""
    blind = (predicted[:, None] == labels).double().mean()
    return bool((predicted == labels).double().mean() - blind > SEEING * (1 - blind))


def _are_numb(logits: Tensor, share: float) -> bool:
    """A class whose score is fixed, as by a mask, says nothing of the others."""
    live = logits[:, logits.std(0) > 0]
    live = live if live.shape[1] > 1 else logits
    return bool(live.std(0).max() < share * live.mean(0).std())


def _commonest(labels: Tensor) -> int:
    """How many have the commonest label, or none."""
    counts = Counter(labels.tolist())
    return counts.pop(NO_ANSWER, 0) + max(counts.values(), default=0)
