"""Small pictures as text, for records."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def encode_row(images: NDArray[np.float32]) -> str:
    """Images of the shape (count, channels, height, width) with pixels in [0, 1], side by side, as a PNG in base64."""
    row = np.concatenate(list(images), axis=2).transpose(1, 2, 0).squeeze()
    file = io.BytesIO()
    Image.fromarray(np.round(255 * row.clip(0, 1)).astype(np.uint8)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def decode(text: str) -> NDArray[np.uint8]:
    with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as picture:
        return np.array(picture.convert("RGB"))


def check(text: str) -> None:
    """By its checksums, which takes a small part of the time that decoding does."""
    with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as picture:
        picture.verify()
