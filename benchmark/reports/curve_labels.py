"""Finds room for each curve's name beside it."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import product

Corners = list[tuple[int, int]]  # of a staircase in the picture, from left to right
Box = tuple[int, int, int, int]  # left, top, right, bottom

LETTER_WIDTH, HEIGHT, CLEARANCE = 7.5, 18, 5
REACHES = (10, 25, 50, 80)  # from the curve to its name
ANCHORS = 30  # at most, that are tried on a curve


@dataclass(frozen=True)
class Label:
    anchor: tuple[int, int]  # on the curve
    box: Box


def place_labels(curves: dict[str, Corners], area: Box) -> list[Label] | None:
    """None if a name finds no room, or a curve lies on another all the way."""
    labels: list[Label] = []
    for name, corners in curves.items():
        others = [each for each in curves.values() if each is not corners]
        if not (label := _place(round(LETTER_WIDTH * len(name)), corners, others, labels, area)):
            return None
        labels.append(label)
    return labels


def height_at(corners: Corners, x: int) -> int:
    return corners[max(bisect_right(corners, (x, math.inf)) - 1, 0)][1]


def _place(width: int, corners: Corners, others: list[Corners], placed: list[Label], area: Box) -> Label | None:
    """As near to the curve as may be, and then to half height."""
    anchors = [
        (x, y)
        for x, y in sorted(corners[:: len(corners) // ANCHORS + 1], key=lambda at: abs(2 * at[1] - area[1] - area[3]))
        if not any(_crosses(each, (x - CLEARANCE, y - CLEARANCE, x + CLEARANCE, y + CLEARANCE)) for each in others)
    ]
    for reach, (x, y) in product(REACHES, anchors):
        for left, top in product((x - reach - width, x + reach), (y + 3, y - 3 - HEIGHT)):
            box = left, top, left + width, top + HEIGHT
            inside = area[0] <= left <= area[2] - width and area[1] <= top <= area[3] - HEIGHT
            is_free = inside and not any(_overlap(box, each.box) for each in placed)
            if is_free and not any(_crosses(each, box) for each in (corners, *others)):
                return Label((x, y), box)
    return None


def _crosses(corners: Corners, box: Box) -> bool:
    """A curve only rises or only falls, so its heights at the two sides of the box bound it."""
    if not corners:
        return False
    top, bottom = sorted(height_at(corners, x) for x in (box[0], box[2]))
    return _overlap(box, (corners[0][0], top, corners[-1][0], bottom))


def _overlap(one: Box, other: Box) -> bool:
    return one[0] <= other[2] and other[0] <= one[2] and one[1] <= other[3] and other[1] <= one[3]
