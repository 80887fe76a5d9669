"""Intervals and verdicts, checked by seeded simulation."""

import numpy as np
import pytest

from querybench.benchmark.analysis import estimates
from querybench.benchmark.papers.cell import Published
from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.papers.verdicts import differences, give_verdict
from querybench.benchmark.records.format import Grade
from tests.doubles import make_record, outcomes_of


def draw(random, images, *, step=2, scale=300.0, success=0.9):
    """Long-tailed counts that move in steps, as those of the attacks do."""
    queries = step * np.ceil(random.lognormal(np.log(scale), 0.9, random.binomial(images, success)) / step)
    return estimates.summarise(outcomes_of(queries, images - len(queries)))


def publish(figures):
    return Published(figures.success_rate.value, round(figures.mean_queries.value), round(figures.median_queries.value))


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


@pytest.mark.parametrize(("images", "step", "scale"), [(100, 2, 300), (1000, 2, 300), (1000, 50, 100)])
def test_two_runs_of_one_attack_rarely_differ(images, step, scale):
    random = np.random.default_rng(0)
    pairs = [[draw(random, count, step=step, scale=scale) for count in (images, 1000)] for _ in range(100)]
    assert sum(bool(differences(ours, publish(theirs))) for ours, theirs in pairs) <= 1


@pytest.mark.parametrize(
    ("change", "found"),
    [({"scale": 420}, ("mean", "median")), ({"scale": 210}, ("mean", "median")), ({"success": 0.8}, ("success rate",))],
)
def test_a_real_difference_is_found(change, found):
    random = np.random.default_rng(0)
    assert differences(draw(random, 1000, **change), publish(draw(random, 1000))) == found


def test_a_step_of_51_agrees_with_a_step_of_50_but_one_step_more_does_not():
    figures = estimates.summarise(outcomes_of([102] * 1000))
    assert differences(figures, Published(100, 100, 100)) == ()
    assert differences(figures, Published(100, 150, 150)) == ("mean", "median")


@pytest.mark.parametrize(
    ("queries", "changes", "expected"),
    [
        ([100] * 1000, {}, "agrees"),
        ([200] * 1000, {}, "differs: mean, median"),
        ([100] * 99, {}, "too few images"),
        ([100] * 1000, {"grade": Grade.SAME_ARCHITECTURE}, "agrees (indicative)"),
        ([100] * 1000, {"grade": Grade.STAND_IN}, "no verdict: stand-in"),
        ([100] * 1000, {"budget": 9_999}, "no verdict: cut budget"),
        ([100] * 1000, {"budget": 20_000}, "no verdict: raised budget"),
    ],
)
def test_only_a_comparable_run_gets_a_verdict(queries, changes, expected):
    record = make_record(simulator_cells()[0], outcomes_of(queries), **changes)
    assert (
        str(give_verdict(record.experiment, estimates.summarise(record.outcomes), Published(100, 100, 100))) == expected
    )
