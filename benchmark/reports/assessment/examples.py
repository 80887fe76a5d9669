"""Pictures of adversarial images, with what the model said before and after."""

import io

import numpy as np
from PIL import Image

from querybench.benchmark.records.format import Outcome, Record
from querybench.benchmark.reports.document import Columns, Document, Picture
from querybench.models.pictures import decode

SHOWN = 3
SIDE = 112  # pixels; a smaller image is enlarged by a whole factor
GAP = 4


def image_name(outcome: Outcome) -> str:
    return outcome.file or f"image {outcome.image}"


def class_name(record: Record, label: int) -> str:
    return record.class_names.get(label, f"class {label}")


def examples(records: dict[str, Record], mark: str) -> Document:
    """Each image once, from the attack that broke it soonest. `records` are by title, and `mark` names the files."""
    successes = [(each, title) for title, record in records.items() for each in record.outcomes if each.success]
    best: dict[int, tuple[Outcome, str]] = {}
    for outcome, title in sorted(successes, key=lambda pair: pair[0].calls):
        if outcome.picture:
            best.setdefault(outcome.image, (outcome, title))
    columns = Columns()
    for number, (outcome, title) in enumerate(list(best.values())[:SHOWN], 1):
        picture = Picture(f"example-{mark}-{number}", f"Example {number}", _with_difference(str(outcome.picture)))
        columns.section("").add(picture, _caption(outcome, title, records[title]))
    section = Document("Images that fooled it")
    if best:
        section.add("Each shows the clean image, the adversarial one, and their difference at full contrast.", columns)
    return section


def _caption(outcome: Outcome, title: str, record: Record) -> str:
    before = class_name(record, outcome.label)
    calls = f"{outcome.calls:,} call{'s' * (outcome.calls != 1)} by {title}"
    answer = outcome.wanted if outcome.answer is None else outcome.answer
    after = "another class" if answer is None else f"“{class_name(record, answer)}”"
    return f"Image: {image_name(outcome)}. The model said “{before}”, and {after} after {calls}."


def _with_difference(picture: str) -> bytes:
    clean, changed = np.hsplit(decode(picture), 2)
    change = changed.astype(np.float32) - clean
    difference = (127.5 * (1 + change / max(np.abs(change).max(), 1))).astype(np.uint8)
    factor = max(1, SIDE // max(clean.shape))
    height, width = factor * clean.shape[0], factor * clean.shape[1]
    strip = Image.new("RGB", (3 * width + 2 * GAP, height), "white")
    for number, part in enumerate((clean, changed, difference)):
        enlarged = Image.fromarray(part).resize((width, height), Image.Resampling.NEAREST)
        strip.paste(enlarged, (number * (width + GAP), 0))
    file = io.BytesIO()
    strip.save(file, "PNG", compress_level=1)  # Noise hardly compresses, however long one tries.
    return file.getvalue()
