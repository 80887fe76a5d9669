"""A few test questions show what a user's model takes, what it returns, and how steady its answers are."""

from dataclasses import replace

import torch
from torch import Tensor

from querybench.benchmark.own_model.feeding import Feeding
from querybench.benchmark.own_model.sizing import Sizing, sizings_to_try
from querybench.benchmark.own_model.target import LOGIT_SLACK, Examined, OwnModel
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.precision import logit_slack
from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.user.lookalikes import check_class_scores
from querybench.models.user.numbering import classes_in
from querybench.models.user.offer import Offer, spread
from querybench.models.user.outputs import NO_ANSWER, Reading

EXAMINED = 8  # images, each also with noise, and all of them twice
NOISE = 0.1
# Far more than rounding or dynamic quantisation makes. For logits it is a share of the largest.
BATCH_EFFECT = {"logits": 0.05, "probabilities": 0.15, "labels": 0.05}
MOST_SLACK = 0.1


@torch.no_grad()
def examine(model: OwnModel, offer: Offer) -> None:
    """What it finds is noted on the model."""
    positions = spread(len(offer), EXAMINED)
    model.sizing, model.feeding = _accepted_input(model, offer, positions)
    model.ingredient = model.described()
    clean = torch.stack([to_unit_range(model.sizing.read(offer, position)) for position in positions])
    noise = torch.randn(clean.shape, generator=seeded_generator(0, "examination", 0))
    # Stark noise drives a single logit out of the range in which it would pass for a probability.
    questions = torch.cat([clean, (clean + NOISE * noise).clamp(0, 1), (noise[:2] > 0).float()]).to(model.device)
    _take_services_pass_size(model)
    passes = questions.split(model.pass_size_for(model.device, model.sizing.shape))
    first, second = (torch.cat([model.ask(part) for part in passes]) for _ in range(2))
    _take_services_pass_size(model)  # Only now does its batch suit the images.

    model.reading = _read(model, first, second, offer)
    model.examined = Examined(questions, first, logits := model.reading.logits(first))
    model.rounding = max(logit_slack(each) for each in (model.opened.dtype, first.dtype) if each.is_floating_point)
    model.logit_slack = model.rounding
    model.randomised = _differ(logits, model.reading.logits(second), LOGIT_SLACK)
    if not model.randomised:
        _measure_batch_effect(model, questions, logits)


def _take_services_pass_size(model: OwnModel) -> None:
    """If it splits a pass into requests that keep to --batch-size."""
    if (service := model.opened.service) and service.batch_size <= (model.options.batch_size or service.batch_size):
        model.pass_size = service.pass_size


def _read(model: OwnModel, first: Tensor, second: Tensor, offer: Offer) -> Reading:
    classes = model.stated_classes or model.opened.classes or len(model.class_names) or None
    if model.abstain == NO_ANSWER and first.shape[1] > 1 and str(model.options.abstain).strip() != str(NO_ANSWER):
        raise QuerybenchError(
            f"The model has no class named {model.options.abstain!r}. Give --abstain a number, or see --classes."
        )
    reading = Reading.of(torch.cat([first, second]), classes, classes_in(offer), model.abstain)
    known = classes == reading.classes or model.opened.registered
    check_class_scores(first, second, classes_known=known, labelled=offer.labels is not None)
    if model.stated_classes and model.stated_classes != reading.classes:
        raise QuerybenchError(
            f"--classes gives {model.stated_classes:,}, but the model has {reading.classes:,}. Mend it."
        )
    return reading


def _measure_batch_effect(model: OwnModel, questions: Tensor, logits: Tensor) -> None:
    alone = model(questions[[0, 0]])
    model.feels_the_batch = _differ(logits[:1], alone, LOGIT_SLACK)
    if _differ(model.as_returned(logits[:1]), model.as_returned(alone), BATCH_EFFECT[model.reading.kind]):
        raise QuerybenchError(
            "The model's answer for an image depends on the others in its batch, as with batch norm in training "
            "mode. Call .eval() on its network, or if that is meant, pass --batch-size 1."
        )
    if model.feels_the_batch:
        # Only the two classes that decide count, as a probability that is rounded to zero moves without bound.
        moved = (model(questions, pass_size=1) - logits).gather(1, logits.topk(2).indices).abs().amax(1)
        effect = float((moved / logits.abs().amax(1).clamp(min=1e-6)).max())
        model.logit_slack = max(model.rounding, min(2 * effect, MOST_SLACK))  # Both of them can move.


def _accepted_input(model: OwnModel, offer: Offer, positions: range) -> tuple[Sizing, Feeding]:
    """The first form that the model takes without an error, if nothing says which it wants."""
    size, given = model.options.size and str(model.options.size), model.feeding
    sizings = [each for each in sizings_to_try(model.opened, offer, positions, size) if given.fits(each.shape[0])]
    if not sizings:
        raise QuerybenchError("The model takes grey images. Leave out --bgr, and give --mean and --std one number.")
    settled = model.opened.channels_last is not None or model.opened.service or model.opened.registered
    feedings = dict.fromkeys([given, *([] if settled else [replace(given, channels_last=True)])])
    forms, refusals = [(sizing, feeding) for feeding in feedings for sizing in sizings], []
    if len(forms) == 1:
        return forms[0]
    for sizing, model.feeding in forms:
        image = to_unit_range(sizing.read(offer, positions[0])).to(model.device)
        try:
            model.ask(image.expand(min(2, model.pass_size or 2), -1, -1, -1).contiguous())
        except QuerybenchError as error:
            refusals.append(error)
        else:
            return sizing, model.feeding
    raise refusals[0]


def _differ(logits: Tensor, others: Tensor, share: float) -> bool:
    return bool(((logits - others).abs() > share * logits.abs().max().clamp(min=1)).any())
