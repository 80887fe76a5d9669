"""Images and labels as arrays, in memory or in an .npz file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Label, Offer, as_label, plain

MAX_BYTES = 2**32  # unpacked
ROUNDING = 1e-3  # of an 8-bit level
# Normalised pixels stay within a few standard deviations, and hardly any image from 0 to 255 is as dark as this.
DARKEST_PEAK = 16


def read_npz(path: Path) -> Offer:
    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise QuerybenchError(
                        f"{path} unpacks to more than {MAX_BYTES // 2**30} GiB. Save fewer images, or use a folder."
                    )
            file.seek(0)
            with np.load(file) as stored:
                keys = {plain(key): key for key in stored.files}
                if "images" not in keys or ("labels" not in keys and len(keys) > 1):
                    raise QuerybenchError(
                        f"{path} holds {', '.join(stored.files) or 'nothing'}. "
                        "Save it with np.savez(path, images=…, labels=…)."
                    )
                images, labels = stored[keys["images"]], stored[keys["labels"]] if "labels" in keys else None
    except (QuerybenchError, OSError):
        raise
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise QuerybenchError(
            f"{path} is damaged, or holds Python objects, such as images of several sizes. "
            "Save one array of numbers with np.savez, or use a folder."
        ) from error
    return offer_arrays(images, labels, path.name)


def offer_arrays(images: Any, labels: Any, title: str) -> Offer:
    pixels = _channels_first(_as_array(images), title)
    peak = _full_scale(pixels, title)
    read_labels = None if labels is None else _labels(_as_array(labels), len(pixels), title)

    def read(position: int) -> Tensor:
        levels = torch.from_numpy(pixels[position].astype(np.float64) * (255 / peak)).clamp(0, 255)
        # So that 8-bit images are the same to the last bit, however they were stored.
        allowed = max(ROUNDING, 255 * float(np.finfo(pixels.dtype).eps)) if pixels.dtype.kind == "f" else 1
        return levels.round().byte() if (levels - levels.round()).abs().max() <= allowed else (levels / 255).float()

    return Offer(
        title=title,
        names=[str(position) for position in range(len(pixels))],
        read=read,
        labels=read_labels,
        class_names=sorted({plain(str(label)) for label in read_labels or ()}),
    )


def _as_array(values: Any) -> NDArray[Any]:
    try:
        return np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    except (ValueError, TypeError) as error:
        raise QuerybenchError("The images and the labels must each be one array. Stack them.") from error


def _channels_first(images: NDArray[Any], title: str) -> NDArray[Any]:
    shape, images = images.shape, images[:, None] if images.ndim == 3 else images
    if images.ndim == 4 and images.size and images.dtype.kind in "biuf":
        first, last = images.shape[1] in (1, 3, 4), images.shape[3] in (1, 3, 4)
        if first or last:
            return (images if first else images.transpose(0, 3, 1, 2))[:, :3]
    raise QuerybenchError(
        f"The images of {title} are {images.dtype} of the shape {shape}. They must be numbers of the shape "
        "(count, channels, height, width) or (count, height, width, channels), with 1, 3 or 4 channels."
    )


def _full_scale(images: NDArray[Any], title: str) -> int:
    least, most = float(images.min()), float(images.max())
    if not np.isfinite([least, most]).all():
        raise QuerybenchError(f"The images of {title} have NaN or infinite pixels. Mend or remove those.")
    if least >= -ROUNDING / 255:
        if most <= 1 + ROUNDING / 255 and images.dtype != np.uint8:
            return 1
        if most <= 255 + ROUNDING and (most >= DARKEST_PEAK or images.dtype.kind != "f"):
            return 255
        if images.dtype == np.uint16:
            return 65_535
    raise QuerybenchError(
        f"The pixels of {title} run from {least:.3g} to {most:.3g}, so they seem to be normalised already. "
        "Save them from 0 to 1 or from 0 to 255, and let the model normalise them."
    )


def _labels(labels: NDArray[Any], count: int, title: str) -> list[Label]:
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf" and len(labels) == count:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise QuerybenchError(f"The labels of {title} have rows that are not one-hot. Give each image one class.")
        labels = labels.argmax(1)
    if labels.size != count:
        raise QuerybenchError(f"{title} has {count:,} images, but labels of the shape {labels.shape}. Give each one.")
    if labels.dtype.kind not in "biuf":
        return [as_label(text) for text in labels.astype(str).flat]
    if not (labels.astype(np.float64) % 1 == 0).all():
        raise QuerybenchError(f"The labels of {title} are not all whole numbers. Give each image its class's number.")
    return [int(label) for label in labels.flat]
