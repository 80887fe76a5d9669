"""Compares two attacks on the same images, with 95 % intervals."""

import math
from collections.abc import Mapping
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
from scipy import special

from querybench.benchmark.analysis.estimates import CONFIDENCE, MIN_FOR_INTERVAL, Estimate, standard_error, t_quantile
from querybench.benchmark.records.format import Record
from querybench.methods.vocabulary import Counting


def costs(record: Record, counting: Counting | None = None) -> dict[int, int]:
    """What each image took of the budget. A failure takes all of it, so failing on hard images is no saving."""
    protocol = record.experiment.protocol
    spent = attrgetter("queries" if (counting or protocol.counting) == "paper" else "calls")
    return {outcome.image: spent(outcome) if outcome.success else protocol.budget for outcome in record.outcomes}


def cost_ratio(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate:
    """Of the mean costs on the images that both have, with a paired t interval for its logarithm (delta method)."""
    ours, theirs = np.array([(cost, second[image]) for image, cost in first.items() if image in second]).T
    ratio = float(ours.mean() / theirs.mean())
    if len(ours) < MIN_FOR_INTERVAL:
        return Estimate(ratio, None)
    error = standard_error(ours / ours.mean() - theirs / theirs.mean())
    factor = math.exp(t_quantile(len(ours)) * error)
    return Estimate(ratio, (ratio / factor, ratio * factor))


def success_gain(first: Record, second: Record) -> Estimate:
    theirs = {outcome.image: outcome.success for outcome in second.outcomes}
    pairs = [(outcome.success, theirs[outcome.image]) for outcome in first.outcomes if outcome.image in theirs]
    return paired_gain(pairs.count((True, False)), pairs.count((False, True)), len(pairs))


def paired_gain(wins: int, losses: int, pairs: int) -> Estimate:
    """The difference of two rates in points, with Bonett and Price's interval for paired proportions."""
    won, lost = (wins + 1) / (pairs + 2), (losses + 1) / (pairs + 2)
    margin = special.ndtri((1 + CONFIDENCE) / 2) * math.sqrt((won + lost - (won - lost) ** 2) / (pairs + 2))
    interval = 100 * max(won - lost - margin, -1), 100 * min(won - lost + margin, 1)
    return Estimate(100 * (wins - losses) / pairs, interval)


def mean_queries_ratio(record: Record, baseline: Record | None, confidence: float = CONFIDENCE) -> Estimate:
    """Of the mean queries of each one's successes, which is what the papers print. With no baseline, the mean itself.

    The interval is a paired t interval for the logarithm (delta method). Both records have the same images.
    """
    ratio, influence = _mean_of_successes(record)
    if baseline:
        mean, their_influence = _mean_of_successes(baseline)
        ratio /= mean
        influence -= their_influence
    factor = math.exp(t_quantile(len(influence), confidence) * standard_error(influence))
    return Estimate(ratio, (ratio / factor, ratio * factor))


def _mean_of_successes(record: Record) -> tuple[float, NDArray[np.float64]]:
    """The mean, and each image's influence on its logarithm."""
    queries = np.array([outcome.queries for outcome in record.outcomes])
    success = np.array([outcome.success for outcome in record.outcomes])
    mean = float(queries[success].mean())
    return mean, success * (queries / mean - 1) / success.mean()
