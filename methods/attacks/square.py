"""The Square Attack: Andriushchenko et al., "Square Attack: a query-efficient black-box adversarial attack via random
search" (ECCV 2020).

Each step changes the perturbation inside a random square, and keeps the change if the loss has fallen. The squares
shrink by a fixed schedule.

Where this departs from the authors' code:
- The schedule counts steps, as in AutoAttack, and is not stretched to the budget. The two agree at 10,000 queries, and
  this way a short run is the beginning of a long one.
- A square may touch the last row and column.
- In ℓ₂ each image has windows of its own.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from querybench.methods.attack import Attack, Batch, State
from querybench.methods.geometry import length, per_image, unit
from querybench.methods.registry import register_attack
from querybench.methods.threat import Threat, cross_entropy
from querybench.methods.vocabulary import Norm

HALVINGS = (10, 50, 200, 500, 1_000, 2_000, 4_000, 6_000, 8_000)  # of a square's area, after these steps
STEPS_DRAWN_AHEAD = 64
PLACING_LOTS = 5  # for a step: two corners and one more choice. A sign for each channel follows them.
PLANE = (-2, -1)


@dataclass(kw_only=True)
class SquareState(State):
    loss: Tensor  # at `current`; infinite until the first step has asked about it
    lots: Tensor


@register_attack("square")
@dataclass(frozen=True, kw_only=True)
class Square(Attack[SquareState]):
    first_area: float  # p₀, as a share of the image

    @classmethod
    def as_published(cls, dataset: str, threat: Threat) -> Self:
        return cls(first_area=0.05 if threat.norm == "linf" else 0.1)

    def start(self, batch: Batch) -> SquareState:
        change = _stripes(batch) if batch.threat.norm == "linf" else unit(_dipole_grid(batch))
        return SquareState(
            current=(batch.clean + batch.threat.epsilon * change).clamp(0, 1),
            loss=batch.full(torch.inf),
            lots=batch.full(0, STEPS_DRAWN_AHEAD, PLACING_LOTS + batch.clean.shape[1]),
        )

    def step(self, batch: Batch, state: SquareState) -> Tensor:
        place = batch.steps % STEPS_DRAWN_AHEAD
        if (due := place == 0).any():
            state.lots = batch.noise.lots(*state.lots.shape[1:], where=due).where(due[:, None, None], state.lots)
        lots = state.lots.take_along_dim(place[:, None, None], 1)[:, 0]
        schedule = _schedule(self.first_area, batch.threat.norm, *batch.clean.shape[2:], place.device)
        propose = _repaint if batch.threat.norm == "linf" else _move_mass
        proposal = propose(batch, state.current, schedule[batch.steps.clamp(max=len(schedule) - 1)], lots)
        candidate = state.current.lerp(proposal, per_image((batch.steps > 0).float()))

        logits = batch.oracle.scores(candidate)
        threat, classes = batch.threat, batch.classes
        loss = cross_entropy(logits, classes) if threat.targeted else -threat.margin(logits, classes)
        found = batch.is_adversarial(logits.argmax(-1))
        better = ((loss < state.loss) | found) & ~batch.oracle.exhausted
        state.current, state.loss = (
            state.current.lerp(candidate, per_image(better.float())),
            loss.where(better, state.loss),
        )
        return found


@cache
def _schedule(first_area: float, norm: Norm, height: int, width: int, device: torch.device) -> Tensor:
    """The side of the square in each step, up to the last change. Step 0 only asks about the start."""
    halvings = torch.bucketize(torch.arange(-1, HALVINGS[-1] + 2), torch.tensor(HALVINGS))
    sides = (first_area * height * width / 2**halvings).sqrt().round().long().to(device)
    if norm == "linf":
        return sides.clamp(1, max(1, min(height, width) - 1))
    return (sides.clamp(min=3) | 1).clamp(max=min(height, width))


@cache
def _patterns(channels: int, device: torch.device) -> Tensor:
    """Every way to say for each channel whether it is raised."""
    return (torch.arange(2**channels, device=device)[:, None] >> torch.arange(channels, device=device) & 1).bool()


def _signs(lots: Tensor) -> Tensor:
    return torch.where(lots < 0.5, -1.0, 1.0)


def _stripes(batch: Batch) -> Tensor:
    _, channels, _, width = batch.clean.shape
    return _signs(batch.noise.lots(channels, 1, width))


def _window(images: Tensor, sides: Tensor, lots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A random square in each image: its mask, and each pixel's row and column as counted from its corner."""
    (height, width), sides = images.shape[2:], sides[:, None]
    corners = (lots.double() * (sides.new_tensor([height + 1, width + 1]) - sides)).long()
    offsets = torch.arange(max(height, width), device=images.device) - corners[..., None]
    inside = (offsets >= 0) & (offsets < sides[..., None])
    return (
        inside[:, :1, :height, None] & inside[:, 1:, None, :width],
        offsets[:, :1, :height, None],
        offsets[:, 1:, None, :width],
    )


def _repaint(batch: Batch, current: Tensor, sides: Tensor, lots: Tensor) -> Tensor:
    """Set a square to +ε or -ε in each channel, by any pattern of signs but one that would change nothing."""
    window, _, _ = _window(current, sides, lots[:, :2])
    lowered, raised = ((batch.clean + change).clamp_(0, 1) for change in (-batch.threat.epsilon, batch.threat.epsilon))
    # As floats, because PyTorch compares and reduces masks of this size several times more slowly.
    weights = window.flatten(1, 3)[..., None].float()
    lowering_changes, raising_changes = ((end - current).abs_().flatten(2) @ weights > 0 for end in (lowered, raised))
    patterns = _patterns(current.shape[1], current.device)
    useful = torch.where(patterns, raising_changes.mT, lowering_changes.mT).any(2).cumsum(1)
    chosen = (useful <= lots[:, 4:5].double() * useful[:, -1:]).sum(1).clamp(max=len(patterns) - 1)
    return current.lerp(lowered.lerp(raised, patterns[chosen, :, None, None].float()), weights.view_as(window))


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


def _move_mass(batch: Batch, current: Tensor, sides: Tensor, lots: Tensor) -> Tensor:
    """Empty one square, and spend what that frees on a dipole in another."""
    filled, down, across = _window(current, sides, lots[:, :2])
    emptied, _, _ = _window(current, sides, lots[:, 2:4])
    change, epsilon = current - batch.clean, batch.threat.epsilon
    unused = per_image((epsilon**2 - length(change) ** 2).clamp(min=0)) / change.shape[1]
    freed = (change * (filled | emptied)).square().sum(PLANE, keepdim=True)

    shape = dipole(down, across, per_image(sides), per_image(lots[:, 4] < 0.5))
    direction = _signs(lots[:, PLACING_LOTS:, None, None]) * shape + _unit_channels(change * filled)
    change = torch.where(filled, (freed + unused).sqrt() * _unit_channels(direction), change * ~emptied)
    return (batch.clean + epsilon * unit(change)).clamp(0, 1)


def _unit_channels(images: Tensor) -> Tensor:
    return unit(images[:, :, None])[:, :, 0]
