"""Reads an image file as 8-bit pixels, the way up that a viewer shows it."""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from querybench.models.errors import QuerybenchError

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # Not all of Pillow's: its EPS runs Ghostscript.
MAX_PIXELS = 120_000_000


def read_photograph(path: Path) -> Tensor:
    """Of the shape (1 or 3, height, width). Transparency is dropped, as by the usual training pipelines."""
    too_large = QuerybenchError(f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down, or move it away.")
    try:
        # Pillow warns of large images and odd metadata, neither of which changes the pixels.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise too_large
            return to_tensor(_with_8_bits(ImageOps.exif_transpose(stored), path))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except QuerybenchError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything.
        raise QuerybenchError(f"{path} is damaged, unreadable or no image. Replace it, or move it away.") from error


def _with_8_bits(picture: Image.Image, path: Path) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        values = np.asarray(picture) / (1 if picture.mode == "F" else 65_535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise QuerybenchError(f"{path} has 32-bit pixels of an unknown range. Save it with 8 or 16 bits.")
        return Image.fromarray(np.round(255 * values).astype(np.uint8))
    return picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB")


def to_tensor(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1).contiguous()


def to_picture(pixels: Tensor) -> Image.Image:
    """From 8-bit pixels, or those in [0, 1], with the channels first."""
    levels = pixels if pixels.dtype == torch.uint8 else (255 * pixels).round().byte()
    return Image.fromarray(levels.permute(1, 2, 0).squeeze(2).cpu().numpy())
