"""Tells a model by its answers, as code or a service can change behind the same name. Rounding makes no other model."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.store import RecordStore
from querybench.methods.geometry import per_image
from querybench.methods.randomness import seeded_generator
from querybench.models.storage import staged
from querybench.models.tensors import tensor_checksum

TOLERANCE = 2.5e-4  # relative, and absolute
SURE = 0.99  # A probability above this says little more than a label.
LINES, HALVINGS, REPEATED_HALVING = 6, 14, 8
SCATTERS = 3  # how much further apart than its own repeated answers those of one randomised model may lie


@dataclass(frozen=True)
class Fingerprint:
    answers: Tensor
    crossings: Tensor  # where the label changes between two questions, if the answers say too little
    scatter: Tensor  # the mean difference of repeated answers; 0 if they can be made to repeat

    def matches(self, other: "Fingerprint", tolerance: float, *, resuming: bool) -> bool:
        if self.answers.shape != other.answers.shape:
            return False
        if _close(self.answers, other.answers, tolerance) and _close(self.crossings, other.crossings, tolerance):
            return bool(len(self.crossings)) or not _are_blunt(self.answers) or not self.scatter or resuming
        # Noise that cannot be seeded may hide a difference, so it is trusted only to go on with an unfinished run.
        apart = (self.answers - other.answers).abs().mean()
        return resuming and bool(
            self.scatter and other.scatter and apart <= SCATTERS * max(self.scatter, other.scatter)
        )


def recognise(
    model: OwnModel, questions: Tensor, logits: Tensor, store: RecordStore, is_unfinished: Callable[[str], bool]
) -> str:
    """The checksum under which the folder knows the model, or else a new one."""
    identity, tolerance = model.opened.ingredient.checksum, max(TOLERANCE, 2 * model.logit_slack)
    if model.opened.registered:
        return identity
    ours, folder = _take(model, questions, logits, tolerance), store.folder / "fingerprints" / identity[-16:]
    with store.lock("fingerprints"):
        for path in sorted(folder.glob("[!.]*.safetensors")):
            with suppress(SafetensorError, TypeError):
                known = f"sha256:{path.stem}"
                if ours.matches(Fingerprint(**load_file(path)), tolerance, resuming=is_unfinished(known)):
                    return known
        named = torch.tensor(list((uuid.uuid4().hex if ours.scatter else identity).encode()))
        checksum = tensor_checksum([named, ours.answers if model.randomised else logits, *ours.crossings[:, None]])
        with staged(folder / f"{checksum.removeprefix('sha256:')}.safetensors") as draft:
            draft.write_bytes(save({name: tensor.contiguous() for name, tensor in vars(ours).items()}))
    return checksum


def _take(model: OwnModel, questions: Tensor, logits: Tensor, tolerance: float) -> Fingerprint:
    def ask(images: Tensor) -> Tensor:
        if not model.randomised:
            return model(images)
        # One by one, as its draws are seeded for each pass.
        return torch.cat(
            [model(image[None], [seeded_generator(0, "examination", 1, model.device)]) for image in images]
        )

    def as_given(logits: Tensor) -> Tensor:
        """The logarithm would blow up the rounding of a small probability."""
        return (logits.exp() if model.reading.kind == "probabilities" else logits).cpu()

    answers, nothing = as_given(ask(questions) if model.randomised else logits), torch.zeros(0)
    if model.randomised and not _close(answers, again := as_given(ask(questions)), tolerance):
        return Fingerprint(answers, nothing, (answers - again).abs().mean())
    if (crossings := _crossings(ask, questions, answers.argmax(1)) if _are_blunt(answers) else nothing) is None:
        model.randomised = True
        return Fingerprint(answers, nothing, torch.tensor(2 / answers.numel()))  # as if one label had changed
    return Fingerprint(answers, crossings, torch.tensor(0.0))


def _are_blunt(answers: Tensor) -> bool:
    return bool(answers.min() >= 0 and answers.max() <= 1 and (answers.amax(1) < SURE).sum() < 2)


def _crossings(ask: Callable[[Tensor], Tensor], questions: Tensor, labels: Tensor) -> Tensor | None:
    """Two good models agree on real images, but not on the boundary between them. None if the answers vary there."""
    pairs = (labels[:, None] != labels).triu().nonzero()
    if not len(pairs := pairs[:: max(1, len(pairs) // LINES)][:LINES]):
        return torch.zeros(0)
    (first, second), share = questions[pairs.T], torch.zeros(len(pairs))
    for halving in range(1, HALVINGS + 1):
        middles = first.lerp(second, per_image(share + 0.5**halving).to(first))
        answers = ask(middles).argmax(1).cpu()
        if halving == REPEATED_HALVING and not torch.equal(answers, ask(middles).argmax(1).cpu()):
            return None
        share += 0.5**halving * (answers == labels[pairs[:, 0]])
    return share


def _close(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, tolerance, tolerance)
