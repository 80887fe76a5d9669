"""Curves against the budget, as SVG. Loading a plotting library would take longer than many an attack."""

import math
import textwrap
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from querybench.benchmark.reports.curve_labels import Corners, height_at, place_labels
from querybench.benchmark.reports.markup import HTML, Markup

Curve = tuple[Sequence[int], Sequence[float]]  # the corners of a staircase, from left to right

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 480, 58, 450, 10, 250  # narrow enough to be read on a phone
LINE_HEIGHT, TITLE_LETTERS, NAME_LETTERS, MARKERS = 20, 62, 50, 3
# A colour of Okabe and Ito, dashes, and a marker, so that print and any eye can tell the curves apart.
STYLES = (
    ("#000000", "none", "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0"),
    ("#0072b2", "9 4", "m-4-4h8v8h-8z"),
    ("#d55e00", "2 3", "m0-5.5l5 9h-10z"),
    ("#009e73", "9 3 2 3", "m0-6l5 6l-5 6l-5-6z"),
    ("#cc79a7", "4 4", "m0 5.5l5-9h-10z"),
    ("#e69f00", "15 4", "m-4.5-4.5l9 9m0-9l-9 9"),
    ("#56b4e9", "9 3 2 3 2 3", "m-6 0h12m-6-6v12"),
)


def success_by_budget(counts: Collection[int], images: int, budget: int) -> tuple[list[int], list[float]]:
    """The corners of a staircase from one query to the budget. `counts` are those of the successes."""
    budgets, ordered = sorted({1, budget, *counts}), sorted(counts)
    return budgets, [100 * bisect_right(ordered, each) / images for each in budgets]


@dataclass(frozen=True)
class Plot:
    across: str
    up: str
    budget: int
    curves: dict[str, Curve]  # Their names stand beside them. With no room for that, the first few get a legend.
    of_distances: bool = False  # Otherwise it is of percentages.
    note: str = ""

    def svg(self, *titles: str) -> Markup:
        ticks = self._ticks()
        drawn = {name: self._corners(curve, ticks) for name, curve in self.curves.items()}
        labels = place_labels(drawn, (LEFT, TOP, WIDTH, BOTTOM)) if len(drawn) <= len(STYLES) else None
        lines = [
            (_shortened(name), _path(corners), _markers(corners, number, len(STYLES)), *style)
            for number, ((name, corners), style) in enumerate(zip(drawn.items(), STYLES, strict=False))
        ]
        others = [_path(corners) for corners in list(drawn.values())[len(lines) :]]
        budgets = [10**power for power in range(len(str(self.budget))) if self._x(10**power) < RIGHT - 45]
        text = HTML.render(
            "curves",
            plot=self,
            titles=[line for title in titles for line in textwrap.wrap(title, TITLE_LETTERS, max_lines=3)],
            labels=labels,
            lines=lines,
            others=others,
            across={self._x(budget): f"{budget:,}" for budget in (*budgets, self.budget)},
            up={self._y(tick, ticks): f"{tick:g}" for tick in ticks},
            frame=(WIDTH, LEFT, RIGHT, TOP, BOTTOM, LINE_HEIGHT),
        )
        return Markup(text)

    def _ticks(self) -> Sequence[float]:
        if not self.of_distances:
            return range(0, 101, 20)
        shown = [value for _, values in self.curves.values() for value in values if 0 < value < math.inf] or [1]
        lowest = math.floor(math.log10(min(shown)))
        highest = max(math.ceil(math.log10(max(shown))), lowest + 1)
        steps = (1, 2, 5) if highest - lowest <= 3 else (1,)
        return [*(step * 10.0**power for power in range(lowest, highest) for step in steps), 10.0**highest]

    def _x(self, budget: int) -> int:
        return round(LEFT + (RIGHT - LEFT) * math.log(max(budget, 1)) / math.log(max(self.budget, 2)))

    def _y(self, value: float, ticks: Sequence[float]) -> int:
        scale = math.log if self.of_distances else float
        low, at, high = scale(ticks[0]), scale(max(value, ticks[0])), scale(ticks[-1])
        return round(BOTTOM - (BOTTOM - TOP) * (at - low) / (high - low))

    def _corners(self, curve: Curve, ticks: Sequence[float]) -> Corners:
        heights = {self._x(across): self._y(up, ticks) for across, up in zip(*curve, strict=True) if up < math.inf}
        return list(heights.items())


def _path(corners: Corners) -> str:
    return "".join(f"H{x}V{y}" if number else f"M{x} {y}" for number, (x, y) in enumerate(corners))


def _markers(corners: Corners, turn: int, turns: int) -> list[tuple[int, int]]:
    """The curves take turns, so that one that lies on another still shows."""
    gap = (RIGHT - LEFT) / MARKERS
    places = [round(RIGHT - gap * (number + turn / turns)) for number in range(MARKERS)]
    return [(x, height_at(corners, x)) for x in places if corners and corners[0][0] <= x]


def _shortened(name: str) -> str:
    return name if len(name) <= NAME_LETTERS else f"{name[: NAME_LETTERS - 1]}…"
