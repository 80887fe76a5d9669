"""Random pictures to ask a target about. They are all that replay assumes of real images."""

import torch
from torch import Tensor
from torch.nn import functional

from querybench.models.architectures.generators import Shape

AT_ONCE = 25  # drawings that share their number of bends, or the size of their patches
PEN_POINTS = 64
LAYERS, GRIDS = 4, (2, 4, 8, 16, 32)
GREY_STROKES = 0.9  # the share of grey drawings that are strokes


def draw(count: int, shape: Shape) -> Tensor:
    """Collages, but mostly strokes if there is one channel. They come from PyTorch's own generator, on the CPU."""
    kinds = [strokes if shape[0] == 1 and lot < GREY_STROKES else collages for lot in torch.rand(-(-count // AT_ONCE))]
    return torch.cat([kind(AT_ONCE, shape) for kind in kinds])[:count].clamp_(0, 1)


def strokes(count: int, shape: Shape) -> Tensor:
    """One light, smooth line on black. Like a written character, it is centred and is taller than it is wide."""
    sides = torch.tensor(shape[1:])[:, None]
    path = torch.rand(count, 2, bends := _between(3, 7)) @ _enlarging(bends, PEN_POINTS)
    low, high = path.aminmax(dim=2, keepdim=True)
    extent = torch.tensor([[0.55], [0.25]]) + torch.tensor([[0.15], [0.45]]) * torch.rand(count, 2, 1)
    path = ((path - low) / (high - low + 1e-6) - 0.5) * extent * sides + (sides - 1) / 2 + torch.randn(count, 2, 1)
    down, across = ((torch.arange(side) - path[:, axis, :, None]).square() for axis, side in enumerate(shape[1:]))
    distance = (down[..., None] + across[..., None, :]).amin(1, keepdim=True).sqrt()
    return 1.2 + 1.3 * torch.rand(count, 1, 1, 1) - distance


def collages(count: int, shape: Shape) -> Tensor:
    """Patches with sharp edges, laid over each other as the objects of a photograph are."""
    picture = _texture(count, shape)
    for _ in range(LAYERS - 1):
        outline = _blurred(count, (1, *shape[1:]), _between(2, 7)) + 0.3 * _blurred(count, (1, *shape[1:]), 12)
        picture.lerp_(_texture(count, shape), (8 * outline - 4).sigmoid())
    return picture


def _texture(count: int, shape: Shape) -> Tensor:
    """As in photographs, brightness varies more than hue does, and more over long distances than over short ones."""
    slope = 0.2 + torch.rand(count, 1, 1, 1)
    fields = torch.stack([_blurred(count, (1 + shape[0], *shape[1:]), grid) * grid**-slope for grid in GRIDS]).sum(0)
    fields *= torch.rand(count, 1, 1, 1) / fields.square().mean((1, 2, 3), keepdim=True).sqrt()
    fields += torch.randn(count, 1 + shape[0], 1, 1)
    return 0.5 + 0.19 * fields[:, :1] + 0.07 * fields[:, 1:]


def _blurred(count: int, shape: Shape, grid: int) -> Tensor:
    channels, height, width = shape
    return _enlarging(grid, height).T @ (torch.randn(count, channels, grid, grid) @ _enlarging(grid, width))


def _enlarging(knots: int, points: int) -> Tensor:
    """The matrix of bicubic interpolation, which is several times as fast as interpolating every image."""
    rows: Tensor = functional.interpolate(torch.eye(knots)[None, :, None], (1, points), mode="bicubic")
    return rows[0, :, 0]


def _between(least: int, most: int) -> int:
    return int(torch.randint(least, most + 1, ()))
