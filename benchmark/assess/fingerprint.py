"""Tells a model by its answers, as code or a service can change behind the same name. Rounding makes no other model."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from querybench.benchmark.loading.target import ProbedModel
from querybench.benchmark.records.format import Outcome
from querybench.benchmark.records.store import RecordStore
from querybench.methods.geometry import per_image
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.tolerance import tolerance
from querybench.methods.threat import Threat
from querybench.models.data.dataset import spread
from querybench.models.data.photographs import read_photograph
from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.storage import short, staged
from querybench.models.tensors import tensor_checksum

TOLERANCE = 2.5e-4  # relative, and absolute
ROUNDING = 4e-3  # Repeated answers that scatter by more are noise, which may hide a difference between two models.
SCATTERS = 4  # how much further apart than its own repeated answers those of one model may lie
SURE = 0.99  # A probability above this says little more than a label.
LINES = 10
REPEATED_LINES = 3
HALVINGS = 12
NEAR = 2**-8  # of a line's length, on either side of a crossing
RETRIED = 32  # adversarial images of earlier runs
HOLDING = 0.25  # of those, at least, against a model whose answers vary


@dataclass(frozen=True)
class Fingerprint:
    answers: Tensor
    crossings: Tensor  # how far along some lines the label changes, if the answers say too little
    scatters: Tensor  # of each of those: the mean difference on repetition
    randomised: Tensor

    @property
    def telling(self) -> bool:
        """Otherwise another model could well have it too, and it is trusted only to go on with an unfinished run."""
        return bool(self.scatters.max() <= ROUNDING) and (len(self.crossings) > 0 or not _are_blunt(self.answers))

    def matches(self, other: "Fingerprint", slack: float) -> bool:
        scatters = self.scatters.maximum(other.scatters)
        if scatters.max() > ROUNDING and not (self.scatters.any() and other.scatters.any()):
            return False
        pairs = (self.answers, other.answers), (self.crossings, other.crossings)
        return all(
            ours.shape == theirs.shape
            and (torch.allclose(ours, theirs, slack, slack) or _apart(ours, theirs) <= SCATTERS * scatter)
            for (ours, theirs), scatter in zip(pairs, scatters, strict=True)
        )


@dataclass(frozen=True)
class Lines:
    """Between probe inputs of different labels. Two good models agree on real images, but not on their boundary."""

    starts: Tensor
    ends: Tensor
    labels: Tensor  # of the starts

    def at(self, shares: Tensor) -> Tensor:
        """A point on each of the first so many."""
        count = len(shares)
        return self.starts[:count].lerp(self.ends[:count], per_image(shares).to(self.starts))


def recognise(
    model: ProbedModel, store: RecordStore, is_unfinished: Callable[[str], bool]
) -> tuple[ProbedModel, Tensor, Tensor]:
    """The model with the checksum by which the folder knows it, or with a new one.

    Also some inputs and their logits, on which another model would differ.
    """
    inputs, _, logits = model.probes
    answers = _ask(model, inputs) if _is_asked_singly(model) else model.as_returned(logits).cpu()
    scatter = _apart(answers, _ask(model, inputs)) if model.randomised else 0.0
    crossings = torch.zeros(0)
    wobble = 0.0
    if _are_blunt(answers) and (lines := _lines(inputs, answers.argmax(1))):
        found = _crossings(model, lines)
        crossings = found[: -min(REPEATED_LINES, len(found) // 2)]
        again = found[len(crossings) :]
        wobble = _apart(crossings[: len(again)], again)
        if wobble > ROUNDING:
            scatter = max(scatter, 1 / answers.numel())  # Two labels may then have changed.
        if wobble > 0.5**HALVINGS:  # Rounding can move a crossing by the last halving.
            model = replace(model, randomised=True)
        elif not model.randomised:
            model = replace(model, blurred=model.feels_the_batch or _moves_when_alone(model, lines, crossings))
        if not (model.randomised or model.blurred):
            inputs = torch.cat([lines.at((crossings[:2] + step).clamp(0, 1)) for step in (-NEAR, NEAR)])
            logits = model(inputs)
    ours = Fingerprint(answers, crossings, torch.tensor([scatter, wobble]), torch.tensor(model.randomised))
    return _look_up(model, ours, store, is_unfinished), inputs, logits


def _look_up(
    model: ProbedModel, ours: Fingerprint, store: RecordStore, is_unfinished: Callable[[str], bool]
) -> ProbedModel:
    identity = model.ingredient.checksum
    folder = store.folder / "fingerprints" / short(identity)
    telling = ours.telling or (model.loaded.has_weights and not ours.scatters.any())
    with store.lock("fingerprints"):
        alike = {}
        for path in sorted(folder.glob("[!.]*.safetensors"), key=lambda path: path.stat().st_mtime_ns):
            with suppress(SafetensorError, TypeError):
                known = Fingerprint(**load(path.read_bytes()))
                if ours.matches(known, max(TOLERANCE, 2 * model.rounding)):
                    alike[f"sha256:{path.stem}"] = known
        for checksum in sorted(alike, key=is_unfinished, reverse=True):
            # Slight jitter shows at some tries only.
            same = replace(model, recognised_as=checksum, randomised=bool(alike[checksum].randomised))
            if (is_unfinished(checksum) or telling) and _is_still_fooled(same, store):
                return same
        name = torch.tensor(list((identity if telling and not alike else uuid.uuid4().hex).encode()))
        answers = ours.answers if model.randomised else model.probes.logits
        checksum = tensor_checksum([name, answers, *ours.crossings[:, None]])
        with staged(folder / f"{checksum.removeprefix('sha256:')}.safetensors") as draft:
            draft.write_bytes(save({key: tensor.contiguous() for key, tensor in vars(ours).items()}))
    return replace(model, recognised_as=checksum)


def _is_still_fooled(model: ProbedModel, store: RecordStore) -> bool:
    """By the adversarial images of the records under its checksum. A defence may act on those alone."""
    successes = [] if model.loaded.is_whole_file else _saved_successes(model.ingredient.checksum, store)
    images = []
    labels = []
    for path, outcome in (successes[position] for position in spread(len(successes), RETRIED)):
        with suppress(QuerybenchError, OSError, ValueError, EOFError):  # The user may have changed the file.
            pixels = torch.from_numpy(np.load(path)) if path.suffix == ".npy" else read_photograph(path, [])
            if pixels.shape == model.resize.shape:
                images.append(to_unit_range(pixels))
                labels.append(outcome.label)
    if not images:
        return True
    varies = model.randomised or model.blurred
    rows = torch.arange(RETRIED if varies else len(images)) % len(images)
    logits = model(torch.stack(images)[rows].to(model.device)).cpu()
    lead = Threat("linf", "untargeted").margin(logits, torch.tensor(labels)[rows])
    holds = (lead > -tolerance(logits, 2 * model.logit_slack)) & logits.diff().any(1)
    return bool(holds.double().mean() >= (HOLDING if varies else 1))


def _saved_successes(checksum: str, store: RecordStore) -> list[tuple[Path, Outcome]]:
    return [
        (store.reports / "adversarial" / record.experiment.key / outcome.saved, outcome)
        for record in store.records()
        if record.experiment.ingredients["target"].checksum == checksum
        for outcome in record.outcomes
        if outcome.saved
    ]


def _is_asked_singly(model: ProbedModel) -> bool:
    return model.randomised or model.feels_the_batch


def _ask(model: ProbedModel, images: Tensor) -> Tensor:
    if not _is_asked_singly(model):
        return model.as_returned(model(images)).cpu()
    generators = [seeded_generator(0, "examination", 1, model.device) for _ in images]
    return model.as_returned(model(images, generators, pass_size=1)).cpu()


def _are_blunt(answers: Tensor) -> bool:
    return bool(answers.min() >= 0 and answers.max() <= 1 and (answers.amax(1) < SURE).sum() < 2)


def _lines(inputs: Tensor, predicted: Tensor) -> Lines | None:
    """The first few come again at the end. Each label gets a line before any gets a second."""
    labels = predicted.tolist()
    if len(set(labels)) < 2:
        return None
    rows = range(len(labels))
    starts = sorted(rows, key=lambda row: labels[:row].count(labels[row]))[:LINES]
    starts += starts[:REPEATED_LINES]
    ends = [next(end for end in islice(cycle(rows), start, None) if labels[end] != labels[start]) for start in starts]
    return Lines(inputs[starts], inputs[ends], predicted[starts])


def _crossings(model: ProbedModel, lines: Lines) -> Tensor:
    shares = torch.zeros(len(lines.labels))
    for halving in range(1, HALVINGS + 1):
        labels = _ask(model, lines.at(shares + 0.5**halving)).argmax(1)
        shares += 0.5**halving * (labels == lines.labels)
    return shares


def _moves_when_alone(model: ProbedModel, lines: Lines, crossings: Tensor) -> bool:
    """Whether the last point before some crossing gets another label when it is asked by itself."""
    for point, label in zip(lines.at(crossings), lines.labels, strict=False):
        if _ask(model, point[None]).argmax() != label:
            return True
    return False


def _apart(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().mean())
