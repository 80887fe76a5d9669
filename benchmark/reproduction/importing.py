"""Imports a download of the authors' files, wherever in it they lie."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from querybench.models.datasets import DATASETS, samples
from querybench.models.errors import QuerybenchError
from querybench.models.registry import all_models
from querybench.models.storage import file_checksum, staged
from querybench.models.weights import AuthorsFile, read_torch_file

FIX = "Download it again, or take it out of the folder."


def import_authors_files(download: Path) -> Iterator[Path]:
    """Check each file, copy it to its place, and yield that."""
    found = False
    for source, destination in _checked_files(download):
        found = True
        if not destination.exists():
            with staged(destination) as draft:
                shutil.copyfile(source, draft)
            yield destination
        elif file_checksum(source) != file_checksum(destination):
            raise QuerybenchError(f"{destination} exists and differs from {source}. Move away the one you do not want.")
    if not found:
        raise QuerybenchError(
            f"{download} holds none of the authors' files. Unpack their download, and name the folder that holds "
            "real_image_model, meta_simulator, meta_grad_regression, adversarial_train or attacked_images."
        )


def _checked_files(download: Path) -> Iterator[tuple[Path, Path]]:
    for dataset in DATASETS.values():
        destination = samples.authors_sample_path(dataset)
        for source in download.rglob(destination.name):
            samples.authors_sample(dataset, source)
            yield source, destination
    for model in all_models().values():
        if isinstance(weights := model.weights, AuthorsFile):
            sources = sorted(download.rglob(weights.pattern))
            if len(names := {path.name for path in (*sources, *weights.folder.glob(weights.pattern))}) > 1:
                raise QuerybenchError(f"Several files fit {model.name}: {', '.join(sorted(names))}. Keep only one.")
            for source in sources:
                model.check_fit(model.untrained().network, read_torch_file(source, FIX, weights.rename))
                yield source, (weights.folder / weights.pattern).with_name(source.name)
