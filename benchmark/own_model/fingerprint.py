"""Tells a model by its answers, as code or a service can change behind the same name. Rounding makes no other model."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from querybench.benchmark.own_model.opened import short
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.store import RecordStore
from querybench.methods.geometry import per_image
from querybench.methods.randomness import seeded_generator
from querybench.models.storage import staged
from querybench.models.tensors import tensor_checksum

TOLERANCE = 2.5e-4  # relative, and absolute
ROUNDING = 4e-3  # Repeated answers that scatter by more are noise, which may hide a difference between two models.
SCATTERS = 4  # how much further apart than its own repeated answers those of one model may lie
SURE = 0.99  # A probability above this says little more than a label.
LINES, REPEATED_LINES, HALVINGS = 10, 3, 12

Ask = Callable[[Tensor], Tensor]
# How far along each line the label changes, the scatter of that, and the last point before it with its label.
Crossings = tuple[Tensor, float, list[tuple[Tensor, Tensor]]]
NO_CROSSINGS: Crossings = torch.zeros(0), 0.0, []


@dataclass(frozen=True)
class Fingerprint:
    answers: Tensor
    crossings: Tensor  # where the label changes between two questions, if the answers say too little
    scatters: Tensor  # of each of those: the mean difference on repetition
    randomised: Tensor

    @property
    def telling(self) -> bool:
        """Otherwise another model could well have it too, and it is trusted only to go on with an unfinished run."""
        return bool(self.scatters.max() <= ROUNDING) and (len(self.crossings) > 0 or not _are_blunt(self.answers))

    def matches(self, other: "Fingerprint", tolerance: float) -> bool:
        scatters = self.scatters.maximum(other.scatters)
        if scatters.max() > ROUNDING and not (self.scatters.any() and other.scatters.any()):
            return False
        pairs = (self.answers, other.answers), (self.crossings, other.crossings)
        return all(
            ours.shape == theirs.shape
            and (torch.allclose(ours, theirs, tolerance, tolerance) or _apart(ours, theirs) <= SCATTERS * scatter)
            for (ours, theirs), scatter in zip(pairs, scatters, strict=True)
        )


def recognise(model: OwnModel, store: RecordStore, is_unfinished: Callable[[str], bool]) -> str:
    """The checksum under which the folder knows the model, or else a new one."""
    identity, tolerance = model.ingredient.checksum, max(TOLERANCE, 2 * model.rounding)
    if model.opened.registered:
        return identity
    questions, _, logits = model.examined
    ours, folder = _take(model, questions, logits), store.folder / "fingerprints" / short(identity)
    telling = ours.telling or (model.opened.has_weights and not ours.scatters.any())
    with store.lock("fingerprints"):
        for path in sorted(folder.glob("[!.]*.safetensors")):
            with suppress(SafetensorError, TypeError):
                known, checksum = Fingerprint(**load_file(path)), f"sha256:{path.stem}"
                if (telling or is_unfinished(checksum)) and ours.matches(known, tolerance):
                    model.randomised = bool(known.randomised)  # Slight jitter shows at some tries only.
                    return checksum
        named = torch.tensor(list((identity if telling else uuid.uuid4().hex).encode()))
        checksum = tensor_checksum([named, ours.answers if model.randomised else logits, *ours.crossings[:, None]])
        with staged(folder / f"{checksum.removeprefix('sha256:')}.safetensors") as draft:
            draft.write_bytes(save({name: tensor.contiguous() for name, tensor in vars(ours).items()}))
    return checksum


def _take(model: OwnModel, questions: Tensor, logits: Tensor) -> Fingerprint:
    one_by_one = model.randomised or model.feels_the_batch  # Draws are seeded for each pass.

    def ask(images: Tensor) -> Tensor:
        passes = images.split(1 if one_by_one else len(images))
        seeded = ([seeded_generator(0, "examination", 1, model.device)] if one_by_one else None for _ in passes)
        return model.as_returned(torch.cat(list(map(model, passes, seeded)))).cpu()

    answers = ask(questions) if one_by_one else model.as_returned(logits).cpu()
    scatter = _apart(answers, ask(questions)) if model.randomised else 0.0
    crossings, spread, edges = _crossings(ask, questions, answers) if _are_blunt(answers) else NO_CROSSINGS
    model.randomised |= spread > 0.5**HALVINGS  # Rounding can move a crossing by the last halving.
    if spread > ROUNDING:
        scatter = max(scatter, 1 / answers.numel())  # Two labels may then have changed.
    if edges and not model.randomised:
        model.blurred = model.feels_the_batch or any(ask(point[None]).argmax() != label for point, label in edges)
    return Fingerprint(answers, crossings, torch.tensor([scatter, spread]), torch.tensor(model.randomised))


def _are_blunt(answers: Tensor) -> bool:
    return bool(answers.min() >= 0 and answers.max() <= 1 and (answers.amax(1) < SURE).sum() < 2)


def _crossings(ask: Ask, questions: Tensor, answers: Tensor) -> Crossings:
    """Two good models agree on real images, but not on the boundary between them."""
    labels = answers.argmax(1).tolist()
    # Each label gets a line before any gets a second.
    starts = sorted(range(len(labels)), key=lambda row: labels[:row].count(labels[row]))[:LINES]
    lines = [
        (start, next(end for end in islice(cycle(range(len(labels))), start, None) if labels[end] != labels[start]))
        for start in (starts if len(set(labels)) > 1 else [])
    ]
    if not lines:
        return NO_CROSSINGS
    ends = torch.tensor(lines + lines[:REPEATED_LINES]).T
    (first, second), own, share = questions[ends], answers.argmax(1)[ends[0]], torch.zeros(ends.shape[1])
    for halving in range(1, HALVINGS + 1):
        middles = first.lerp(second, per_image(share + 0.5**halving).to(first))
        share += 0.5**halving * (ask(middles).argmax(1) == own)
    crossings, again = share[: len(lines)], share[len(lines) :]
    edges = zip(first.lerp(second, per_image(share).to(first)), own[: len(lines)], strict=False)
    return crossings, _apart(crossings[: len(again)], again), list(edges)


def _apart(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().mean())
