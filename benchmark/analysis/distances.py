"""How close the attacks came. With no radius that is all there is to measure."""

import math
from collections.abc import Iterable

from querybench.benchmark.analysis.estimates import Estimate, median
from querybench.benchmark.records.format import Record

CHECKPOINTS = (1_000, 2_000, 5_000, 10_000)


def checkpoints(budget: int) -> list[int]:
    return [*(calls for calls in CHECKPOINTS if calls < budget), budget]


def median_distance(records: Iterable[Record], calls: int) -> Estimate:
    """Of the closest point that any had found for an image within so many calls. With none it is infinite."""
    closest: dict[int, float] = {}
    for outcome in (outcome for record in records for outcome in record.outcomes):
        found = [distance for spent, distance in outcome.closest or () if spent <= calls]
        closest[outcome.image] = min([closest.get(outcome.image, math.inf), *found])
    return median(list(closest.values()))
