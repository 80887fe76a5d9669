"""Compares two attacks on the same images, with 95 % intervals."""

import math

import numpy as np
from scipy import special

from querybench.benchmark.analysis.estimates import CONFIDENCE, MIN_FOR_INTERVAL, Estimate, standard_error, t_quantile
from querybench.benchmark.records.format import Record


def costs(record: Record) -> list[int]:
    """What each image took of the budget. A failure takes all of it, so failing on hard images is no saving."""
    protocol = record.experiment.protocol
    return [
        (outcome.queries if protocol.counting == "paper" else outcome.calls) if outcome.success else protocol.budget
        for outcome in record.outcomes
    ]


def _paired(*records: Record) -> list[Record]:
    """With only the images that they share, in one order."""
    by_image = [{outcome.image: outcome for outcome in record.outcomes} for record in records]
    shared = [image for image in by_image[0] if all(image in each for each in by_image)]
    pairs = zip(records, by_image, strict=True)
    return [record.model_copy(update={"outcomes": [each[image] for image in shared]}) for record, each in pairs]


def cost_ratio(first: Record, second: Record) -> Estimate:
    """The ratio of the mean costs, with a paired t interval for its logarithm by the delta method."""
    ours, theirs = (np.array(costs(record)) for record in _paired(first, second))
    ratio = float(ours.mean() / theirs.mean())
    if len(ours) < MIN_FOR_INTERVAL:
        return Estimate(ratio, None)
    error = standard_error(ours / ours.mean() - theirs / theirs.mean())
    factor = math.exp(t_quantile(len(ours)) * error)
    return Estimate(ratio, (ratio / factor, ratio * factor))


def success_gain(first: Record, second: Record) -> Estimate:
    pairs = [
        (ours.success, theirs.success)
        for ours, theirs in zip(*(each.outcomes for each in _paired(first, second)), strict=True)
    ]
    return paired_gain(pairs.count((True, False)), pairs.count((False, True)), len(pairs))


def paired_gain(wins: int, losses: int, pairs: int) -> Estimate:
    """The difference of two rates in points, with Bonett and Price's interval for paired proportions."""
    won, lost = (wins + 1) / (pairs + 2), (losses + 1) / (pairs + 2)
    margin = special.ndtri((1 + CONFIDENCE) / 2) * math.sqrt((won + lost - (won - lost) ** 2) / (pairs + 2))
    interval = 100 * max(won - lost - margin, -1), 100 * min(won - lost + margin, 1)
    return Estimate(100 * (wins - losses) / pairs, interval)
