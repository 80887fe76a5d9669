"""How a cell stands to the published figures. `docs/method.md` states the tests.

A published figure is one run on a sample, so each interval and test allows for its noise as well as ours.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from querybench.benchmark.analysis.estimates import (
    CONFIDENCE,
    Estimate,
    Figures,
    relative_spread,
    success_rate,
    t_quantile,
)
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.format import Experiment, Grade

# The three figures of all 399 cells share a chance of 1 % that an exact reproduction differs somewhere.
LEVEL = 0.01 / (3 * 399)
MIN_IMAGES = 100
MIN_SUCCESSES = 30  # on either side, for the mean and the median
# A published count is rounded, and one step of NES or RGF was charged as 50 or as 51.
ROUNDING, STEP_ALLOWANCE = 0.5, 1 / 50
COUNT_MARGIN, DISTANCE_MARGIN = 1.3, 1.05  # factors, either way

Word = Literal["agrees", "differs", "cannot tell"]


@dataclass(frozen=True)
class Comparison:
    ratio: Estimate | None  # ours ÷ published
    word: Word


@dataclass(frozen=True)
class Verdict:
    word: Word | Literal["no verdict"]
    reasons: tuple[str, ...] = ()
    indicative: bool = False
    comparisons: dict[str, Comparison] = field(default_factory=dict)  # by figure

    def __str__(self) -> str:
        reasons = f": {', '.join(self.reasons)}" if self.reasons else ""
        return f"{self.word}{reasons}{' (indicative)' if self.indicative else ''}"


def give_verdict(cell: Cell, experiment: Experiment, figures: Figures) -> Verdict:
    if cell.is_extra:
        return Verdict("no verdict", ("not in the paper",))
    budget = cell.paper.budget
    stand_ins = {role for role, each in experiment.ingredients.items() if each.grade is Grade.STAND_IN}
    obstacles = {
        "stand-in": bool(stand_ins - {"simulator"}),
        "cut budget": experiment.protocol.budget < (budget or 0),
        "raised budget": experiment.protocol.budget > (budget or math.inf),
        "settings unpublished": not cell.has_published_settings,
    }
    if any(obstacles.values()):
        return Verdict("no verdict", tuple(name for name, present in obstacles.items() if present))
    if cell.published is None:
        return Verdict("no verdict", ("nothing published",))
    # The authors count only the images that a defended target gets right, and do not say how many those are.
    right = (experiment.ingredients["target"].clean_accuracy or 50) / 100 if cell.defended else 1
    comparisons = compare(cell, figures, round(right * cell.paper.images)) if figures.images >= MIN_IMAGES else {}
    if stand_ins:
        return Verdict("no verdict", ("stand-in Simulator",), comparisons=comparisons)
    if not comparisons:
        return Verdict("cannot tell", ("too few images",))
    words: tuple[Word, ...] = "differs", "cannot tell", "agrees"
    word = next(word for word in words if any(each.word == word for each in comparisons.values()))
    reasons = tuple(name for name, each in comparisons.items() if each.word == word != "agrees")
    return Verdict(word, reasons, experiment.grade is not Grade.ORIGINAL, comparisons)


def compare(cell: Cell, figures: Figures, their_images: int) -> dict[str, Comparison]:
    published = cell.published
    assert published
    theirs = round(published.success_rate / 100 * their_images)
    comparisons = {"success rate": _rates(figures, published.success_rate, their_images, cell.paper.rate_margin)}
    if published.distance is not None:
        comparisons["distance"] = _means(figures.distances, published.distance, their_images, DISTANCE_MARGIN, 0.005, 0)
    elif published.mean_queries and published.median_queries:
        if min(len(figures.queries), theirs) < MIN_SUCCESSES:
            return comparisons | dict.fromkeys(("mean", "median"), Comparison(None, "cannot tell"))
        # A small sample often misses the long tail. For log-normal counts, the published mean and median give it.
        spread = math.sqrt(max(0, (published.mean_queries / published.median_queries) ** 2 - 1))
        allowed = ROUNDING + STEP_ALLOWANCE * published.mean_queries
        comparisons["mean"] = _means(figures.queries, published.mean_queries, theirs, COUNT_MARGIN, allowed, spread)
        comparisons["median"] = _medians(figures.queries, published.median_queries, theirs)
    return comparisons


def _judged(ratio: float, low: float, high: float, margin: float, *, differs: bool) -> Comparison:
    agrees = 1 / margin <= low and high <= margin
    return Comparison(Estimate(ratio, (low, high)), "agrees" if agrees else "differs" if differs else "cannot tell")


def _rates(figures: Figures, published: float, their_images: int, margin: float) -> Comparison:
    """The intervals of the difference and of the ratio are put together from those of the two rates."""
    from scipy import stats  # Slow, and stand-ins never need it.

    ours, theirs = len(figures.queries), round(published / 100 * their_images)
    rate, (low, high) = figures.success_rate.value, figures.success_rate.interval or (0, 100)
    their_low, their_high = success_rate(theirs, their_images).interval or (0, 100)
    below, above = math.hypot(rate - low, their_high - published), math.hypot(high - rate, published - their_low)
    agrees = -margin <= rate - published - below and rate - published + above <= margin
    differs = stats.fisher_exact([[ours, figures.images - ours], [theirs, their_images - theirs]]).pvalue < LEVEL
    ratio = None
    if ours and theirs:
        down = math.hypot(math.log(rate / low), math.log(their_high / published))
        up = math.hypot(math.log(high / rate), math.log(published / their_low))
        ratio = Estimate(rate / published, (rate / published / math.exp(down), rate / published * math.exp(up)))
    return Comparison(ratio, "agrees" if agrees else "differs" if differs else "cannot tell")


def _means(
    values: Sequence[float], published: float, theirs: int, margin: float, allowed: float, least_spread: float
) -> Comparison:
    """By t intervals on the logarithm. The paper gives no spread, so ours is taken for both samples."""
    mean, spread, noise = float(np.mean(values)), relative_spread(values), math.sqrt(1 / len(values) + 1 / theirs)
    factor = math.exp(t_quantile(len(values)) * noise * spread)
    strict = math.exp(t_quantile(len(values), 1 - LEVEL) * noise * max(spread, least_spread))
    differs = not (published - allowed) / strict <= mean <= (published + allowed) * strict
    return _judged(ratio := mean / published, ratio / factor, ratio * factor, margin, differs=differs)


def _medians(queries: list[int], published: float, theirs: int) -> Comparison:
    """By a sign test, and the quantiles of our counts that it does not reject. That allows for steps of 50."""
    counts, noise = np.array(queries), math.sqrt(1 / len(queries) + 1 / theirs) / 2
    reach, strict = (noise * special.ndtri(1 - chance / 2) for chance in (1 - CONFIDENCE, LEVEL))
    low, high = np.quantile(counts, [0.5 - reach, 0.5 + reach], method="inverted_cdf") / published
    allowed = ROUNDING + STEP_ALLOWANCE * published
    differs = max(np.mean(counts < published - allowed), np.mean(counts > published + allowed)) > 0.5 + strict
    return _judged(float(np.median(counts)) / published, low, high, COUNT_MARGIN, differs=bool(differs))
