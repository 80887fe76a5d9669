"""Whether a cell agrees with the published figures. `docs/reports.md` states the tests.

A published figure is one run on a sample, so each test allows for its noise as well as ours.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from querybench.benchmark.analysis.estimates import Figures, relative_spread, standard_error, t_quantile
from querybench.benchmark.papers.cell import PUBLISHED_BUDGET, PUBLISHED_IMAGES, Published
from querybench.benchmark.papers.dast import DAST, DastCell
from querybench.benchmark.records.format import Experiment, Grade

LEVEL = 0.001  # of each test: low, because a paper has hundreds of cells
MIN_IMAGES = 100
MIN_SUCCESSES = 30  # on either side, for the tests of the mean and the median
# A published count is rounded, and one step of NES or RGF was charged as 50 or as 51.
ROUNDING, STEP_ALLOWANCE = 0.5, 1 / 50

# In points and in ℓ₂. A second implementation on DaST's released weights was up to 2.7 and 0.05 away from the paper.
RATE_ALLOWANCE, DISTANCE_ALLOWANCE = 3.0, 0.1


@dataclass(frozen=True)
class Verdict:
    word: Literal["agrees", "differs", "too few images", "no verdict"]
    reasons: tuple[str, ...] = ()
    indicative: bool = False

    def __str__(self) -> str:
        reasons = f": {', '.join(self.reasons)}" if self.reasons else ""
        return f"{self.word}{reasons}{' (indicative)' if self.indicative else ''}"


def give_verdict(experiment: Experiment, figures: Figures, published: Published | None) -> Verdict:
    budget = experiment.protocol.budget
    obstacles = {
        "stand-in": experiment.grade is Grade.STAND_IN,
        "cut budget": budget < PUBLISHED_BUDGET,
        "raised budget": budget > PUBLISHED_BUDGET,
    }
    if any(obstacles.values()):
        return Verdict("no verdict", tuple(name for name, present in obstacles.items() if present))
    if published is None:
        return Verdict("no verdict", ("nothing published",))
    if figures.images < MIN_IMAGES:
        return Verdict("too few images")
    indicative = experiment.grade is not Grade.ORIGINAL
    if reasons := differences(figures, published):
        return Verdict("differs", reasons, indicative)
    if len(figures.queries) < MIN_SUCCESSES <= _successes(published):
        return Verdict("too few images")
    return Verdict("agrees", indicative=indicative)


def give_dast_verdict(experiment: Experiment, figures: Figures, cell: DastCell) -> Verdict:
    obstacles = {
        "stand-in": experiment.grade is Grade.STAND_IN,
        "settings unpublished": not cell.has_published_settings,
    }
    published = cell.published
    if any(obstacles.values()) or published is None or published.distance is None:
        return Verdict("no verdict", tuple(name for name, present in obstacles.items() if present))
    if figures.images < MIN_IMAGES:
        return Verdict("too few images")
    gap = abs(figures.success_rate.value - published.success_rate)
    error = standard_error(figures.distances) * math.sqrt(1 + figures.images / DAST.images)
    allowed = max(DISTANCE_ALLOWANCE, error * t_quantile(figures.images, 1 - LEVEL))
    differing = {
        "success rate": gap > RATE_ALLOWANCE and _rate_differs(figures, published, DAST.images),
        "distance": abs(np.mean(figures.distances) - published.distance) > allowed,
    }
    reasons = tuple(name for name, differs in differing.items() if differs)
    return Verdict("differs" if reasons else "agrees", reasons, experiment.grade is not Grade.ORIGINAL)


def _rate_differs(figures: Figures, published: Published, their_images: int) -> bool:
    from scipy import stats  # Slow, and stand-ins never need it.

    ours, theirs = len(figures.queries), _successes(published, their_images)
    return bool(stats.fisher_exact([[ours, figures.images - ours], [theirs, their_images - theirs]]).pvalue < LEVEL)


def differences(figures: Figures, published: Published) -> tuple[str, ...]:
    ours, theirs = len(figures.queries), _successes(published)
    differing = {"success rate": _rate_differs(figures, published, PUBLISHED_IMAGES)}
    if min(ours, theirs) >= MIN_SUCCESSES and published.mean_queries and published.median_queries:
        noise = t_quantile(ours, 1 - LEVEL) * math.sqrt(1 / ours + 1 / theirs)
        differing["mean"] = _mean_differs(figures.queries, published.mean_queries, noise)
        differing["median"] = _median_differs(figures.queries, published.median_queries, noise)
    return tuple(name for name, differs in differing.items() if differs)


def _successes(published: Published, images: int = PUBLISHED_IMAGES) -> int:
    return round(published.success_rate / 100 * images)


def _allowed_range(published: float) -> tuple[float, float]:
    return (published - ROUNDING) / (1 + STEP_ALLOWANCE), (published + ROUNDING) * (1 + STEP_ALLOWANCE)


def _mean_differs(queries: list[int], published: float, noise: float) -> bool:
    # The paper gives no spread, so ours is taken for both samples.
    low, high = _allowed_range(published)
    factor = math.exp(noise * relative_spread(queries))
    return not low / factor <= np.mean(queries) <= high * factor


def _median_differs(queries: list[int], published: float, noise: float) -> bool:
    # A sign test. Counts equal to the published median fall on neither side, which allows for steps of 50.
    low, high = _allowed_range(published)
    counts = np.array(queries)
    return bool(max(np.mean(counts < low), np.mean(counts > high)) > (1 + noise) / 2)
