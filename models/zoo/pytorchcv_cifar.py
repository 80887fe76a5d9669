"""The CIFAR models of pytorchcv, as `pytorchcv:NAME`.

pytorchcv builds the networks and lists the files. Its loader is not used, because it unpickles without restriction.
"""

import zipfile
import zlib
from functools import partial
from pathlib import Path

from pytorchcv.models.common.model_store import get_model_metainfo_dict, imgclsmob_repo_url
from torch import nn

from querybench.models.classifier import CIFAR_PREPROCESSING
from querybench.models.downloads import download
from querybench.models.errors import UnavailableError
from querybench.models.registry import Model, register_model
from querybench.models.storage import file_checksum, staged
from querybench.models.weights import PublicFile


class ZippedFile(PublicFile):
    """The download is a zip archive, and the checksum is that of the file inside."""

    @property
    def path(self) -> Path:
        return super().path.with_suffix("")

    def fetch(self) -> None:
        by_hand = f"unzip it yourself as {self.path}"
        damaged = UnavailableError(f"The download of {self.url} is damaged and was discarded. Try again, or {by_hand}.")
        with staged(self.path) as draft:
            archive = draft.with_suffix(".zip")
            download([self.url], archive, None, by_hand=by_hand)
            try:
                with zipfile.ZipFile(archive) as contents:
                    draft.write_bytes(contents.read(self.path.name))
            except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
                raise damaged from error
            if file_checksum(draft, "sha1") != self.checksum:
                raise damaged


def _build(name: str) -> nn.Module:
    from pytorchcv.model_provider import get_model  # Slow: it imports every architecture.

    network: nn.Module = get_model(name, pretrained=False)
    return network


for name, (_, error, sha1, release) in get_model_metainfo_dict().items():
    dataset = name.rsplit("_", 1)[-1]
    if dataset in ("cifar10", "cifar100") and error != "NA":
        url = f"{imgclsmob_repo_url}/releases/download/{release}/{name}-{error}-{sha1[:8]}.pth.zip"
        register_model(
            Model(
                name=f"pytorchcv:{name}",
                title=name.removesuffix(f"_{dataset}"),
                dataset=dataset,
                build=partial(_build, name),
                preprocessing=CIFAR_PREPROCESSING,
                weights=ZippedFile(url, f"sha1:{sha1}"),
                licence="MIT",
                clean_accuracy=(10_000 - int(error)) / 100,
            )
        )
