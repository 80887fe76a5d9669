"""The model under assessment, with the images on which it is to be attacked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from querybench.benchmark.engine.screening import Sample, predict
from querybench.benchmark.own_model.compiling import compiled_form
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.remarks import remarks_on
from querybench.benchmark.own_model.rivals import clearly_better
from querybench.benchmark.own_model.sample import FEWEST_SCREENED, OwnCandidates, candidates_of, choose_sample
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.own_model.wanted import check_targets, chosen_targets, is_random, named_targets
from querybench.methods.targets.target import Target
from querybench.models.errors import QuerybenchError
from querybench.models.user.numbering import Numbering, numberings_of
from querybench.models.user.offer import Offer

CHANCE_OF_NUMBERING = 0.07  # Four images decide, as a wrong numbering gets next to none of its own right.


@dataclass(frozen=True, kw_only=True)
class Subject:
    target: Target  # the model, or its compiled form
    candidates: OwnCandidates
    sample: Sample
    class_names: Sequence[str]
    remarks: list[str]
    wanted: Tensor | None = None  # a class for each image of the sample, if the attack is targeted


def choose_subject(model: OwnModel, journal: Target, offer: Offer, options: Options) -> Subject:
    """`model` has been examined. `journal` stands before it, and keeps its answers."""
    columns = model.opened.service.labels.columns() if model.opened.service else ()
    numberings = numberings_of(offer, model.reading.classes, model.class_names, columns)
    candidates = candidates_of(offer, model, numberings[0].labels)
    known = torch.zeros(0, dtype=torch.long)
    if len(numberings) > 1:
        rows = torch.arange(min(len(offer), max(FEWEST_SCREENED, options.images)))  # Screening needs them anyway.
        known = predict(journal, candidates, rows, model.device, options.seed)
        numberings.sort(key=lambda each: -int(_right(each, candidates, known).sum()))
        candidates = replace(candidates, labels=_labels(numberings[0], candidates))
    numbering, target = numberings[0], options.target
    named = None if target is None or is_random(target) else named_targets(target, model, candidates, numbering)
    sample = choose_sample(model, journal, candidates, options, known, named)
    _check_decided(numberings, candidates, sample.predicted)
    if offer.is_part and len(sample.images) < options.images and not options.force:
        raise QuerybenchError(
            f"Only {len(offer):,} images were read from {offer.title}, as it does not list its labels, and just "
            f"{len(sample.images):,} of those can be attacked. Give it a list `targets` or give the images as arrays; "
            "or pass --force to attack these few."
        )

    wanted = None if named is None else named[sample.images.ids]
    if wanted is not None and not options.force:
        check_targets(wanted, model, candidates, sample, numbering.class_names)
    if wanted is None and (options.targeted or target is not None):
        seed = None if target is None else options.seed
        wanted = chosen_targets(model, candidates, sample, numbering.class_names, seed)
    return Subject(
        target=model if options.runtime == "torch" else compiled_form(model, sample.images),
        candidates=candidates,
        sample=sample,
        class_names=numbering.class_names,
        remarks=remarks_on(model, candidates, sample, options, numbering.rule if len(numberings) > 1 else None),
        wanted=wanted,
    )


def _labels(numbering: Numbering, candidates: OwnCandidates) -> Tensor:
    return torch.tensor(numbering.labels)[list(candidates.positions)]


def _right(numbering: Numbering, candidates: OwnCandidates, predicted: Tensor) -> Tensor:
    return predicted == _labels(numbering, candidates)[: len(predicted)]


def _check_decided(numberings: list[Numbering], candidates: OwnCandidates, predicted: Tensor) -> None:
    """The first must beat each other one, unless they give the screened images the same labels."""
    best, *others = numberings
    if best.labels == candidates.offer.labels:  # Class numbers stand as they are, unless another reading does better.
        return
    for other in others:
        ours, theirs = (_right(each, candidates, predicted) for each in (best, other))
        same = torch.equal(*(_labels(each, candidates)[: len(predicted)] for each in (best, other)))
        if not same and not clearly_better(ours, theirs, CHANCE_OF_NUMBERING):
            raise QuerybenchError(
                f"The order of the model's classes is in doubt. Of {len(predicted):,} images it gets "
                f"{int(ours.sum()):,} right with {best.rule}, and {int(theirs.sum()):,} with {other.rule}. Give "
                "--classes a file with its class names in order, one to a line, or use its class numbers as labels."
            )
