"""What a user should know of how their model and images were read. It is shown before the attack, and in the report."""

from querybench.benchmark.engine.screening import Sample
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.sample import OwnCandidates
from querybench.benchmark.own_model.target import OwnModel
from querybench.models.user.outputs import NO_ANSWER
from querybench.models.user.text import storable


def remarks_on(
    model: OwnModel, candidates: OwnCandidates, sample: Sample, options: Options, numbered_by: str | None
) -> list[str]:
    """`numbered_by` is the rule for the labels, if accuracy had to choose one."""
    offer, count, screened = candidates.offer, len(sample.images), len(sample.predicted)
    channels, height, width = model.sizing.shape
    which = "Each image is" if model.sizing.always else "Images of another size are"
    scaled = f" {which} scaled and cropped to that first." if model.sizing.scaling else ""
    fed = f" After the attack they are converted as {model.feeding.options} says." if model.feeding.options else ""
    if candidates.labels is None:
        chosen = "There are no labels, so the model's own answers stand for them"
    else:
        right = int((sample.predicted == candidates.labels[:screened]).sum())
        chosen = f"The model gets {100 * right / screened:.1f} % of the first {screened:,} right"
    unanswered = int((sample.predicted == NO_ANSWER).sum())
    remarks = {
        f"The model takes {channels}×{height}×{width} pixels from 0 to 1, in which ε is measured, and gives "
        f"{model.reading.kind} for {model.reading.classes:,} classes.{scaled}{fed}": True,
        f"Of the usual ways to read the labels, the most accurate takes {numbered_by}.": numbered_by,
        f"The images of {offer.title} are taken {candidates.order}. {chosen}, and {count:,} are attacked"
        f"{f' of the {options.images:,} asked for' if count < options.images else ''}.": True,
        f"For {unanswered:,} of {screened:,} images it abstains or ties, which is not a right answer.": unanswered,
        "The model is randomised, so a success must hold on repetition. If that is not meant, call .eval() on its "
        "network.": model.randomised,
        "The model computes in half precision, and is attacked as it is. To attack the same weights without its "
        "rounding, return model.float().": model.coarse,
    }
    lines = [*(text for text, applies in remarks.items() if applies), *offer.remarks]
    return [storable(line) for line in lines]
