"""RayS, ADBA and HopSkipJump against plain versions for one image, and against a linear model's known optimum."""

import math
from collections import deque
from dataclasses import replace
from itertools import count

import pytest
import torch

from querybench.benchmark.conformance.toys import Linear, by_image, make_job
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.attacks import adba
from querybench.methods.attacks.adba import ADBA
from querybench.methods.attacks.hopskipjump import HopSkipJump
from querybench.methods.attacks.rays import RayS
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.datasets.images import Images


def negated(signs, first, end):
    return torch.cat([signs[:first], -signs[first:end], signs[end:]])


def plain_rays(pixels):
    """Yields the signs and radius of each query, and is sent whether it fooled the target."""
    signs, radius = torch.ones(pixels), math.inf
    for level in count():
        for first in range(0, pixels, block := math.ceil(pixels / 2**level)):
            trial, low, high = negated(signs, first, first + block), 0, min(radius, 1)
            if (yield trial, high):
                while high - low > 0.001 / math.sqrt(pixels):
                    middle = (low + high) / 2
                    low, high = (low, middle) if (yield trial, middle) else (middle, high)
                if high < radius:
                    signs, radius = trial, high


def plain_adba(pixels):
    signs, radius, queue = torch.ones(pixels), 1, deque()
    while True:
        first, end = queue.popleft() if queue else (0, pixels)
        middle = first + (end - 1 - first) // 2 + 1
        queue += [(start, stop) for start, stop in ((first, middle), (middle, end)) if stop - start > 1]
        pair, low, high, tried = (negated(signs, first, middle), negated(signs, middle, end)), 0, radius, radius
        for number in range(9):
            answers = [(yield pair[0], tried), (yield pair[1], tried)]
            if sum(answers) == 1:
                signs, radius = pair[answers.index(True)], tried
            if sum(answers) == 1 or number == sum(answers) == 0:
                break
            low, high = (low, tried) if answers[0] else (tried, high)
            if number == 8 or (number >= 5 and high - low <= 0.0002):
                signs, radius = pair[0], high
                break
            tried = (low + high) / 2


@pytest.mark.parametrize(("attack", "plain"), [(RayS(), plain_rays), (ADBA(median=False), plain_adba)])
def test_the_counts_are_those_of_a_plain_version(attack, plain):
    job = make_job(attack, "linf", epsilon=0.05, budget=400)
    outcomes = by_image(run_attack(job))
    assert 3 < sum(outcome.success for outcome in outcomes) < 12
    for outcome, clean in zip(outcomes, job.images.pixels, strict=True):
        queries, fooled, calls, distance = plain(clean.numel()), None, 0, math.inf
        while calls < job.budget and distance > job.threat.epsilon:
            signs, radius = queries.send(fooled)
            point, calls = (clean + radius * signs.view_as(clean)).clamp(0, 1), calls + 1
            if fooled := bool(job.target(point[None]).argmax() != outcome.label):
                distance = min(distance, float((point - clean).abs().max()))
        assert (outcome.calls, outcome.closest[-1][1]) == (calls, pytest.approx(distance, abs=1e-6))


def test_adba_cuts_at_the_median_of_the_fitted_density():
    rounds = adba._rounds(True, torch.device("cpu"))
    assert float(rounds[1, 1]) == pytest.approx(0.9326, abs=5e-5)
    for low, cut, high in rounds[1:16].tolist():
        shares = torch.linspace(1 - high, 1 - low, 10_001)
        mass = (0.0313329 / (shares + 0.134039) ** 3.06597 + 0.167556).cumsum(0)
        assert 1 - cut == pytest.approx(float(shares[torch.searchsorted(mass, mass[-1] / 2)]), abs=1 / 600)


def linear_job(attack, norm, goal="untargeted", side=5, **changes):
    """With no radius, on grey images whose distance from the boundary is known, and with labels only."""
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(3, side, side, generator=generator)
    pixels = 0.5 + 0.02 * torch.randn(changes.pop("count", 6), 3, side, side, generator=generator)
    pixels -= 0.02 * normal

    def lead(points):
        return ((points - 0.5) * normal).sum((1, 2, 3))

    job = Job(
        attack=attack,
        threat=Threat(norm, goal),
        target=Local(lambda points: torch.eye(2)[(lead(points) > 0).long()]),
        classes=2,
        images=Images(pixels, torch.zeros(len(pixels), dtype=torch.long), torch.arange(len(pixels))),
        starts=(0.5 + 0.1 * normal + 0.2 * torch.randn(pixels.shape, generator=generator)).clamp(0, 1),
        **changes,
    )
    return job, lead, -lead(pixels) / normal.norm(2 if norm == "l2" else 1)


@pytest.mark.parametrize(
    ("attack", "norm", "goal"),
    [
        (RayS(), "linf", "untargeted"),
        (ADBA(), "linf", "untargeted"),
        *((HopSkipJump(), norm, goal) for norm in ("l2", "linf") for goal in ("untargeted", "targeted")),
    ],
)
@pytest.mark.slow
def test_with_no_radius_it_spends_the_budget_and_comes_near_the_optimum(attack, norm, goal):
    job, lead, optimum = linear_job(attack, norm, goal, budget=2_000)
    leads = []
    outcomes = by_image(run_attack(job, lambda outcome, exact, _: leads.append(lead(exact[None])) or outcome))
    assert [(outcome.success, outcome.calls) for outcome in outcomes] == [(True, 2_000)] * 6
    ratios = torch.tensor([outcome.distance for outcome in outcomes]) / optimum
    assert 1 < ratios.min() <= ratios.max() < 1.25
    # Far more than rounding, so the label is the same in any batch.
    assert min(leads) > 5e-4 * -lead(job.images.pixels).max()


@pytest.mark.parametrize("attack", [RayS(), ADBA(), HopSkipJump()])
@pytest.mark.parametrize("budget", [1, 2, 3, 30, 131])
def test_with_no_radius_any_point_that_fooled_the_target_is_a_success(attack, budget):
    outcomes = run_attack(make_job(attack, "linf", epsilon=math.inf, budget=budget))
    assert all(outcome.success == bool(outcome.closest) and outcome.calls == budget for outcome in outcomes)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_hopskipjump_finds_the_normal_of_a_large_image_in_float32(norm):
    class Watched(HopSkipJump):
        def _normal(self, batch, state, where):
            normal = super()._normal(batch, state, where)
            gains.append(lead(0.5 + normal) / normal.norm())
            return normal

    gains = []
    job, lead, _ = linear_job(Watched(), norm, "targeted", side=224, count=1, budget=450)
    run_attack(job)
    # A direction of length 1 that knows nothing gains 0 ± 1.
    assert min(gains[1:3]) > 4


def test_hopskipjump_starts_where_fine_noise_has_the_class_of_the_image():
    def classifier(points):
        return torch.eye(2)[(points.mean((1, 2, 3)) > 0.6).long()]

    images = Images(torch.full((4, 3, 16, 16), 0.5), torch.zeros(4, dtype=torch.long), torch.arange(4))
    job = Job(
        attack=HopSkipJump(),
        threat=Threat("l2", "untargeted"),
        target=Local(classifier),
        classes=2,
        images=images,
        budget=100,
    )
    assert all(outcome.success for outcome in run_attack(job))


def test_hopskipjump_sets_out_from_an_origin_that_fools_the_target():
    class Seeded(HopSkipJump):
        def start(self, batch):
            return super().start(replace(batch, origin=1 - batch.clean))

    job = make_job(Seeded(), classifier=Linear(classes=2), epsilon=50)
    assert [outcome.calls for outcome in run_attack(job)] == [1] * 12
