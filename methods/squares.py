"""The Square Attack's random changes: a first pattern, and then squares that shrink by a schedule."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from querybench.methods.attack import Batch
from querybench.methods.geometry import length, per_image, unit
from querybench.methods.vocabulary import Norm

HALVINGS = (10, 50, 200, 500, 1_000, 2_000, 4_000, 6_000, 8_000)  # of a square's area, after these steps
STEPS_DRAWN_AHEAD = 64
PLACING_LOTS = 5  # for a step: two corners and one more choice. A sign for each channel follows them.
PLANE = (-2, -1)
FIRST_AREA: dict[Norm, float] = {"linf": 0.05, "l2": 0.1}  # p₀, as a share of the image


def first_point(batch: Batch) -> Tensor:
    change = _stripes(batch) if batch.threat.norm == "linf" else unit(_dipole_grid(batch))
    return (batch.clean + batch.threat.epsilon * change).clamp(0, 1)


def with_a_square_changed(
    batch: Batch, current: Tensor, radius: Tensor | float, sides: Tensor, lots: Tensor, lean: Tensor | None = None
) -> Tensor:
    """The square's new contents lean towards `lean`, whose values should be about 1 in size."""
    return (_repaint if batch.threat.norm == "linf" else _move_mass)(batch.clean, current, radius, sides, lots, lean)


def unused_lots(batch: Batch) -> Tensor:
    return batch.full(0, STEPS_DRAWN_AHEAD, PLACING_LOTS + batch.clean.shape[1])


def next_lots(batch: Batch, drawn: Tensor) -> tuple[Tensor, Tensor]:
    """This step's lots, and `drawn` with fresh ones where they had run out."""
    place = batch.steps % STEPS_DRAWN_AHEAD
    if (due := place == 0).any():
        drawn = batch.noise.lots(*drawn.shape[1:], where=due).where(due[:, None, None], drawn)
    return drawn.take_along_dim(place[:, None, None], 1)[:, 0], drawn


def sides_at(steps: Tensor, first_area: float, norm: Norm, images: Tensor) -> Tensor:
    schedule = _schedule(first_area, norm, *images.shape[2:], steps.device)
    return schedule[steps.clamp(max=len(schedule) - 1)]


@cache
def _schedule(first_area: float, norm: Norm, height: int, width: int, device: torch.device) -> Tensor:
    """The side of the square in each step, up to the last change. Step 0 only asks about the start."""
    halvings = torch.bucketize(torch.arange(-1, HALVINGS[-1] + 2), torch.tensor(HALVINGS))
    sides = (first_area * height * width / 2**halvings).sqrt().round().long().to(device)
    if norm == "linf":
        return sides.clamp(1, max(1, min(height, width) - 1))
    return (sides.clamp(min=3) | 1).clamp(max=min(height, width))


def _signs(lots: Tensor) -> Tensor:
    return torch.where(lots < 0.5, -1.0, 1.0)


def _stripes(batch: Batch) -> Tensor:
    _, channels, _, width = batch.clean.shape
    return _signs(batch.noise.lots(channels, 1, width))


def _corners(images: Tensor, sides: Tensor, lots: Tensor) -> Tensor:
    return (lots.double() * (sides.new_tensor(images.shape[2:]) + 1 - sides[:, None])).long()


def _window(images: Tensor, sides: Tensor, lots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A random square in each image: its mask, and each pixel's row and column as counted from its corner."""
    (height, width), corners, sides = images.shape[2:], _corners(images, sides, lots), sides[:, None]
    offsets = torch.arange(max(height, width), device=images.device) - corners[..., None]
    inside = (offsets >= 0) & (offsets < sides[..., None])
    return (
        inside[:, :1, :height, None] & inside[:, 1:, None, :width],
        offsets[:, :1, :height, None],
        offsets[:, 1:, None, :width],
    )


@cache
def _patterns(channels: int, device: torch.device) -> Tensor:
    """Every way to say for each channel whether it is raised."""
    return (torch.arange(2**channels, device=device)[:, None] >> torch.arange(channels, device=device) & 1).bool()


def _repaint(
    clean: Tensor, current: Tensor, radius: Tensor | float, sides: Tensor, lots: Tensor, lean: Tensor | None
) -> Tensor:
    """Move a square to one end of the ball in each channel, by any pattern but one that would change nothing."""
    (_, channels, _, width), corners = current.shape, _corners(current, sides, lots[:, :2])
    # Only the squares' pixels are worked on. One that is smaller than the largest repeats its last row and column.
    lines = corners[..., None] + torch.arange(int(sides.max()), device=sides.device).minimum(sides[:, None, None] - 1)
    places = (width * lines[:, :1, :, None] + lines[:, 1:, None]).flatten(2).expand(-1, channels, -1)

    def inside(images: Tensor) -> Tensor:
        return images.flatten(2).gather(2, places)[..., None]

    original, before, patterns = inside(clean), inside(current), _patterns(channels, current.device)
    lowered, raised = (original - radius).clamp_(0, 1), (original + radius).clamp_(0, 1)
    lowering_changes, raising_changes = ((end != before).any(2).mT for end in (lowered, raised))
    useful = torch.where(patterns, raising_changes, lowering_changes).any(2).cumsum(1)
    chosen = (useful <= lots[:, 4:5].double() * useful[:, -1:]).sum(1).clamp(max=len(patterns) - 1)
    raising = patterns[chosen][..., None, None]
    if lean is not None:
        leaning = raising + inside(lean) / 2 > 0.5
        raising = leaning.where(per_image((raised.where(leaning, lowered) != before).flatten(1).any(1)), raising)
    return current.flatten(2).scatter(2, places, raised.where(raising, lowered)[..., 0]).view_as(current)


def dipole(down: Tensor, across: Tensor, sides: Tensor, turned: Tensor) -> Tensor:
    """η: a bump above its negative, of length 1, and zero outside the square. `turned` lays the two side by side."""
    rings = max(down.shape[-2], across.shape[-1]) + 1
    down, across = torch.where(turned, across, down), torch.where(turned, down, across)
    sums = functional.pad(torch.arange(1, rings + 1, device=down.device).float().pow(-2).cumsum(0), (1, 0))

    def bump(top: Tensor, height: Tensor) -> Tensor:
        ring = torch.maximum((down - top - height // 2).abs(), (across - sides // 2).abs())
        inside = (down >= top) & (down < top + height) & (across >= 0) & (across < sides)
        return unit((sums[sides // 2 + 1] - sums[ring.clamp(max=rings)]) * inside)

    return unit(bump(0 * sides, sides // 2) - bump(sides // 2, sides - sides // 2))


def _dipole_grid(batch: Batch) -> Tensor:
    _, channels, height, width = batch.clean.shape
    side = min(height, width, max(2, min(height, width) // 5))
    lots = batch.noise.lots(height // side, width // side, 1 + channels)
    offsets = torch.arange(side, device=lots.device)
    tiles = dipole(offsets[:, None], offsets[None], offsets.new_tensor(side), per_image(lots[..., 0] < 0.5))
    grid = (tiles * _signs(lots[..., 1:, None, None])).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
    top, left = height % side // 2, width % side // 2
    return functional.pad(grid, (left, width % side - left, top, height % side - top))


def _move_mass(
    clean: Tensor, current: Tensor, radius: Tensor | float, sides: Tensor, lots: Tensor, lean: Tensor | None
) -> Tensor:
    """Empty one square, and spend what that frees on a dipole in another."""
    filled, down, across = _window(current, sides, lots[:, :2])
    emptied, _, _ = _window(current, sides, lots[:, 2:4])
    change = current - clean
    unused = (radius**2 - per_image(length(change)) ** 2).clamp(min=0) / change.shape[1]
    freed = (change * (filled | emptied)).square().sum(PLANE, keepdim=True)

    shape = dipole(down, across, per_image(sides), per_image(lots[:, 4] < 0.5))
    direction = _signs(lots[:, PLACING_LOTS:, None, None]) * shape + _unit_channels(change * filled)
    if lean is not None:
        direction += _unit_channels(lean * filled) / 2
    change = torch.where(filled, (freed + unused).sqrt() * _unit_channels(direction), change * ~emptied)
    return (clean + radius * unit(change)).clamp(0, 1)


def _unit_channels(images: Tensor) -> Tensor:
    return unit(images[:, :, None])[:, :, 0]
