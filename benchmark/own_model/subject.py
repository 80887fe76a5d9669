"""The model under assessment, with the images on which it is to be attacked."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from querybench.benchmark.engine.screening import Sample
from querybench.benchmark.own_model.compiling import compiled_form
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.remarks import remarks_on
from querybench.benchmark.own_model.sample import OwnCandidates, candidates_of, choose_sample
from querybench.benchmark.own_model.target import OwnModel
from querybench.methods.targets.target import Target
from querybench.models.user.classes import numberings_of, read_classes
from querybench.models.user.offer import Offer


@dataclass(frozen=True, kw_only=True)
class Subject:
    target: Target  # the model, or its compiled form
    candidates: OwnCandidates
    sample: Sample
    class_names: Sequence[str]
    remarks: list[str]
    wanted: Tensor | None = None  # a class for each image of the sample, if the attack is targeted


def choose_subject(model: OwnModel, screened: Target, offer: Offer, options: Options) -> Subject:
    """`model` has been examined. `screened` is the same, behind a journal."""
    count, names = model.reading.classes, read_classes(options.classes)[1] or model.opened.class_names
    numbering = numberings_of(offer, count, names)[0]
    candidates = candidates_of(offer, model, numbering.labels)
    sample = choose_sample(screened, candidates, options.images, count, options.seed, model.device, force=options.force)
    return Subject(
        target=model if options.runtime == "torch" else compiled_form(model, sample.images),
        candidates=candidates,
        sample=sample,
        class_names=numbering.class_names,
        remarks=remarks_on(model, candidates, sample, options.images),
    )
