"""JPEG compression as a defence, as a third party would write it.

pytest benchmark -k "table5 and cifar10" --model examples/jpeg.py:build
"""

import io

import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image, to_tensor


def compress(pixels: torch.Tensor) -> torch.Tensor:
    to_pil_image((255 * pixels.clamp(0, 1)).round().byte()).save(file := io.BytesIO(), "JPEG", quality=75)
    return to_tensor(Image.open(file))


def build():
    return lambda images: torch.stack([compress(image) for image in images])
