"""What a user should know of how their model and images were read. It is shown before the attack, and in the report."""

from querybench.benchmark.engine.screening import Sample
from querybench.benchmark.own_model.sample import OwnCandidates
from querybench.benchmark.own_model.target import OwnModel
from querybench.models.user.offer import storable

PUBLISHED_VALUES = 3 * 64 * 64  # the largest images of the two papers


def remarks_on(model: OwnModel, candidates: OwnCandidates, sample: Sample, asked: int) -> list[str]:
    offer, count, screened = candidates.offer, len(sample.images), len(sample.predicted)
    channels, height, width = model.sizing.shape
    scaled = " Images of another size are scaled and cropped to that first." if model.sizing.scaling else ""
    if candidates.labels is None:
        chosen = "There are no labels, so the model's own answers stand for them"
    else:
        right = int((sample.predicted == candidates.labels[:screened]).sum())
        chosen = f"The model gets {100 * right / screened:.1f} % of the first {screened:,} right"
    remarks = {
        f"The model takes {channels}×{height}×{width} pixels from 0 to 1, in which ε is measured, and gives "
        f"{model.reading.kind} for {model.reading.classes:,} classes.{scaled}": True,
        f"The images of {offer.title} are taken {candidates.order}. {chosen}, and {count:,} are attacked"
        f"{f' of the {asked:,} asked for' if count < asked else ''}.": True,
        "The model is randomised; if that is not meant, call .eval() on its network. Its first wrong answer is a "
        "success, so luck alone achieves some.": model.randomised,
        "The model computes in half precision, whose rounding hides small probes and weakens NES, RGF, P-RGF, Bandits "
        "and Meta Attack. To attack the same weights without it, return model.float().": model.coarse,
        "The two papers' attacks have the step sizes that were published for small images, and may do better with "
        "others.": channels * height * width > PUBLISHED_VALUES,
    }
    lines = [*(text for text, applies in remarks.items() if applies), *offer.remarks]
    return [storable(line) for line in lines]
