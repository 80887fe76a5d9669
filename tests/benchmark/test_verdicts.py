"""Intervals and verdicts, checked by seeded simulation."""

import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from querybench.benchmark.analysis import estimates
from querybench.benchmark.papers.cell import Published
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.papers.verdicts import compare
from querybench.benchmark.records.format import Grade
from tests.doubles import make_record, outcomes_of


def test_means_and_medians_cover_the_successes_only():
    figures = estimates.summarise(outcomes_of([2, 4, 10, 104], failures=1))
    assert (figures.success_rate.value, figures.mean_queries.value, figures.median_queries.value) == (80, 30, 7)
    assert figures.mean_calls == 31
    assert figures.median_queries.interval is None
    assert estimates.summarise(outcomes_of([], failures=3)).mean_queries is None


def test_intervals_match_their_closed_forms():
    assert estimates.success_rate(20, 20).interval == pytest.approx((100 * 0.025 ** (1 / 20), 100))
    assert estimates.median(range(1, 7)).interval == (1, 6)
    assert estimates.median(range(1, 101)).interval == (40, 61)


@pytest.mark.parametrize(("images", "mean_coverage"), [(15, 0.88), (200, 0.93)])
def test_intervals_cover_the_truth(images, mean_coverage):
    samples = np.random.default_rng(0).lognormal(0, 0.9, (1000, images)).tolist()

    def coverage(estimate, truth):
        return np.mean([low <= truth <= high for low, high in (estimate(sample).interval for sample in samples)])

    assert mean_coverage <= coverage(estimates.mean, np.exp(0.9**2 / 2)) <= 0.98
    assert 0.94 <= coverage(estimates.median, 1) <= 0.98


def simulated(cell, images, random, factor=1.0):
    """Log-normal counts with about the published mean and median, inside the budget and in the attack's steps."""
    published, step = cell.published, 50 if cell.attack in ("nes", "rgf") else 2
    sigma = math.sqrt(2 * math.log(max(1.05, published.mean_queries / published.median_queries)))
    inside = special.ndtr(math.log(10_000 / published.median_queries) / sigma)
    normal = special.ndtri(random.uniform(0, inside, max(1, random.binomial(images, published.success_rate / 100))))
    queries = np.round(factor * step * np.ceil(published.median_queries * np.exp(sigma * normal) / step)).tolist()
    return SimpleNamespace(images=images, queries=queries, success_rate=estimates.success_rate(len(queries), images))


def words_of_a_whole_run(images, factor, seed):
    random, words = np.random.default_rng(seed), Counter()
    for cell in simulator_cells():
        theirs = simulated(cell, 1000, random)
        published = Published(
            theirs.success_rate.value, round(np.mean(theirs.queries)), round(np.median(theirs.queries))
        )
        found = {
            each.word
            for each in compare(
                replace(cell, published=published), simulated(cell, images, random, factor), 1000
            ).values()
        }
        words[next(word for word in ("differs", "cannot tell", "agrees") if word in found)] += 1
    return words


@pytest.mark.parametrize("images", [100, 1000, 5000])
@pytest.mark.parametrize(("factor", "most"), [(0.5, 0.002), (0.7, 0.05), (1.3, 0.05), (1.5, 0.004)])
def test_counts_that_are_off_seldom_agree_at_any_sample_size(images, factor, most):
    assert words_of_a_whole_run(images, factor, seed=0)["agrees"] <= most * 281


def test_an_exact_reproduction_agrees_in_most_cells_and_twice_the_counts_differ_in_most():
    assert words_of_a_whole_run(1000, 1, seed=0)["agrees"] > 281 / 2 < words_of_a_whole_run(1000, 2, seed=0)["differs"]


@pytest.mark.slow
@pytest.mark.parametrize("images", [100, 1000])
def test_under_one_exact_whole_run_in_twenty_has_a_cell_that_differs(images):
    assert sum(bool(words_of_a_whole_run(images, 1, seed)["differs"]) for seed in range(60)) < 3


CELL = replace(simulator_cells()[2], published=Published(100, 100, 100))


@pytest.mark.parametrize(
    ("queries", "changes", "expected"),
    [
        ([102] * 1000, {}, "agrees"),
        ([150] * 1000, {}, "differs: mean, median"),
        ([10, 100, 190] * 34, {}, "agrees"),
        ([1, 1, 100, 100, 298] * 20, {}, "cannot tell: median"),
        ([100] * 99, {}, "cannot tell: too few images"),
        ([100] * 1000, {"grade": Grade.SAME_ARCHITECTURE}, "agrees (indicative)"),
        ([100] * 1000, {"grade": Grade.STAND_IN}, "no verdict: stand-in"),
        ([100] * 1000, {"budget": 9_999}, "no verdict: cut budget"),
        ([100] * 1000, {"budget": 20_000}, "no verdict: raised budget"),
    ],
)
def test_only_a_comparable_run_gets_a_verdict(queries, changes, expected):
    assert str(Result.of(CELL, make_record(CELL, outcomes_of(queries), **changes)).verdict) == expected


def test_a_stand_in_simulator_on_a_comparable_target_gets_its_ratios_and_no_verdict():
    record = make_record(CELL, outcomes_of([150] * 100))
    used = record.experiment.ingredients
    used["simulator"] = used["target"].model_copy(update={"grade": Grade.STAND_IN})
    verdict = Result.of(CELL, record).verdict
    assert (str(verdict), verdict.comparisons["mean"].ratio.value) == ("no verdict: stand-in Simulator", 1.5)
