"""Feature Distillation: Liu et al., "DNN-Oriented JPEG Compression Against Adversarial Examples" (CVPR 2019), as the
Simulator Attack's authors ran it.

It is JPEG without chroma subsampling, and with a table that keeps the low frequencies. Nothing is trained.

Where their released code departs from that paper:
- The table is 1.5 for the 15 lowest frequencies and 41.5 for the rest. The defence's own code has 25 and 30.
- Pixels are truncated to 8 bits, and not rounded. Probes outside [0, 1] are clipped here; their code casts them.
"""

import math

import torch
from torch import Tensor, nn

from querybench.models.defences.purified import straight_through

BLOCK = 8
LOW_FREQUENCIES, FINE_STEP, COARSE_STEP = 4, 1.5, 41.5
TO_YCBCR = ((0.299, 0.587, 0.114), (-0.16874, -0.33126, 0.5), (0.5, -0.41869, -0.08131))
TO_RGB = ((1, 0, 1.402), (1, -0.34414, -0.71414), (1, 1.772, 0))
FIXED_POINT = 64
# Exact ties are common. Snapping to this grid first keeps rounding errors from deciding them.
TIE_GRID = 2**20


def _colour_terms(matrix: tuple[tuple[float, ...], ...], offsets: tuple[int, ...]) -> Tensor:
    """What each level of an input channel adds to the three outputs, in Pillow's fixed-point arithmetic."""
    levels = torch.arange(256, dtype=torch.float64) - torch.tensor(offsets)[:, None]
    terms = levels[:, :, None] * torch.tensor(matrix, dtype=torch.float64).T[:, None]
    return (FIXED_POINT * terms + 0.5).trunc().float()


def _convert(levels: Tensor, terms: Tensor) -> Tensor:
    """`levels` holds whole numbers, with the channels last."""
    first, second, third = map(nn.functional.embedding, levels.int().unbind(-1), terms)
    return first.add_(second).add_(third).div_(FIXED_POINT).floor_()


def _round(values: Tensor) -> Tensor:
    return values.mul_(TIE_GRID).round_().div_(TIE_GRID).round_()


class FeatureDistillation(nn.Module):
    transform: Tensor
    steps: Tensor
    to_ycbcr: Tensor
    to_rgb: Tensor
    centre: Tensor

    def __init__(self) -> None:
        super().__init__()
        # In float32 the batch would decide on which side of a step some coefficients fall.
        order = torch.arange(BLOCK, dtype=torch.float64)
        cosines = nn.functional.normalize(torch.cos(math.pi / BLOCK * order[:, None] * (order + 0.5)))
        constants = {
            "transform": torch.kron(cosines, cosines),  # the orthonormal DCT-II of a flattened block
            "steps": torch.where(order[:, None] + order <= LOW_FREQUENCIES, FINE_STEP, COARSE_STEP).flatten(),
            "to_ycbcr": _colour_terms(TO_YCBCR, (0, 0, 0)),
            "to_rgb": _colour_terms(TO_RGB, (0, 128, 128)),
            "centre": torch.tensor([128.0, 0, 0]),  # Cb and Cr come out of `to_ycbcr` centred.
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        count, channels, height, width = pixels.shape
        levels = (pixels.detach().permute(0, 2, 3, 1) * 255).nan_to_num_().clamp_(0, 255)
        centred = _convert(levels, self.to_ycbcr).sub_(self.centre)
        grid = centred.reshape(count, height // BLOCK, BLOCK, width // BLOCK, BLOCK, channels).permute(0, 1, 3, 5, 2, 4)
        blocks = grid.reshape(-1, BLOCK**2).double()
        kept = _round((blocks @ self.transform.T).div_(self.steps)).mul_(self.steps)
        restored = _round(kept @ self.transform).add_(128).clamp_(0, 255).int()
        levels = restored.view(grid.shape).permute(0, 1, 4, 2, 5, 3).reshape(centred.shape)
        purified = _convert(levels, self.to_rgb).clamp_(0, 255).div_(255).permute(0, 3, 1, 2)
        return straight_through(pixels, purified)
