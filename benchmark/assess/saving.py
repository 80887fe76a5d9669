"""Saves adversarial images: as a PNG if verification found that 8 bits lose nothing, and otherwise as an array."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor

from querybench.benchmark.records.format import Outcome, Record
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.records.written import writing
from querybench.benchmark.reports.formats import as_csv
from querybench.models.data.pixels import to_picture
from querybench.models.datasets.images import to_unit_range

OUTCOMES = "images.csv"
COLUMNS = ("file", "label", "wanted", "success", "queries", "calls", "distance", "saved", "answer", "stop")


def save_adversarial(
    folder: Path, name_of: Callable[[int], str], outcome: Outcome, _: Tensor, image: Tensor
) -> Outcome:
    """`name_of` gives the user's name for an image."""
    stem = re.sub(r"[^\w-]+", "_", PurePosixPath(name_of(outcome.image)).stem)[:40]
    suffix = "png" if image.dtype == torch.uint8 and len(image) in (1, 3) else "npy"
    path = folder / f"{outcome.image:05}-{stem}-label{outcome.label}.{suffix}"
    folder.mkdir(exist_ok=True)
    if suffix == "png":
        to_picture(image).save(path)
    else:
        np.save(path, to_unit_range(image).cpu().numpy())
    return outcome.model_copy(update={"saved": path.name})


def publish(record: Record, saved: Path, store: RecordStore) -> None:
    """Copy the images to `adversarial/`, in place of those of an earlier run of the same experiment."""
    key, names = record.experiment.key, [outcome.saved for outcome in record.outcomes if outcome.saved]
    earlier = store.find(key)
    for path, each in earlier.items():
        if not each.is_partial and _counts(each) != _counts(record):
            store.keep_copy(path)
    known = {outcome.saved for each in earlier.values() for outcome in each.outcomes}
    with writing(store, key) as written:

        def write(name: str, contents: bytes) -> Path:
            return written.write(
                f"adversarial/{key}/{name}",
                contents,
                lambda old, _: name in known or old in map(_list_outcomes, earlier.values()),
            )

        paths = {write(name, (saved / name).read_bytes()) for name in names}
        written.remove_all_but({*paths, write(OUTCOMES, _list_outcomes(record))})


def _counts(record: Record) -> list[tuple[bool, int]]:
    return [(outcome.success, outcome.calls) for outcome in record.outcomes]


def _list_outcomes(record: Record) -> bytes:
    return as_csv(COLUMNS, ([getattr(outcome, column) for column in COLUMNS] for outcome in record.outcomes))
