"""Square, SignHunter and GFCS, against their descriptions and against mathematics."""

import math
from dataclasses import replace

import pytest
import torch

from querybench.benchmark.conformance.toys import Linear, make_job
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.registry import get_attack
from querybench.methods.squares import dipole
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.datasets.images import Images
from querybench.models.ensemble import Ensemble


def queries(name, norm, epsilon, shape, budget, score=lambda change: 0 * change.sum((1, 2, 3))):
    """The changes that an attack tries on one grey image. The second class has the `score`, and never wins."""
    tried, threat = [], Threat(norm, "untargeted", epsilon)

    def target(pixels):
        tried.append(pixels[0] - 0.5)
        return torch.stack([torch.full((len(pixels),), 99.0), score(pixels - 0.5)], 1)

    images = Images(torch.full((1, *shape), 0.5), torch.tensor([0]), torch.tensor([0]))
    attack = get_attack(name).as_published("", threat)
    run_attack(Job(attack=attack, threat=threat, target=Local(target), classes=2, images=images, budget=budget))
    return torch.stack(tried)


def test_square_starts_with_stripes_and_repaints_shrinking_squares_everywhere():
    start, *later = queries("square", "linf", 0.125, (3, 32, 32), 1100)
    assert (start.abs() == 0.125).all()
    assert (start == start[:, :1]).all()
    changed = (torch.stack(later) != start).any(1)
    heights = changed.any(2).sum(1).tolist()  # Stripes run down, so a change spans the square's whole height.
    assert heights == [7] * 11 + [5] * 40 + [4] * 150 + [3] * 300 + [2] * 500 + [1] * 98
    assert changed[:, -1].any()
    assert changed[:, :, -1].any()


@pytest.mark.parametrize("side", [2, 3, 6, 7])
def test_the_dipole_follows_its_definition(side):
    def bump(rows):
        rings = max(rows // 2, side // 2) + 1
        values = [
            [sum(k**-2 for k in range(max(abs(i - rows // 2), abs(j - side // 2)) + 1, rings + 1)) for j in range(side)]
            for i in range(rows)
        ]
        return torch.tensor(values) / torch.tensor(values).norm()

    expected = torch.cat([bump(side // 2), -bump(side - side // 2)]) / math.sqrt(2)
    offsets, turned = torch.arange(-1, side + 1), torch.tensor([False, True]).view(2, 1, 1, 1)
    upright, sideways = dipole(offsets[:, None], offsets[None], torch.tensor(side), turned)[:, 0]
    torch.testing.assert_close(upright, torch.nn.functional.pad(expected, (1, 1, 1, 1)))
    torch.testing.assert_close(sideways, upright.T)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 12, 40), (3, 4, 3)])
def test_square_in_l2_stays_on_the_sphere_and_changes_two_windows(shape):
    tried = queries("square", "l2", 0.5, shape, 40)
    torch.testing.assert_close(tried.flatten(1).norm(dim=1), torch.full((40,), 0.5))
    changed = ((tried[1:] - tried[0]).abs() > 1e-6).any(1).flatten(1).sum(1)
    assert 0 < changed.min() <= changed.max() <= 2 * 11**2


def test_a_sweep_of_signhunter_flips_bands_first_and_finds_every_sign():
    weight = torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0))
    sweep = 1 + sum(math.ceil(48 / math.ceil(48 / 2**level)) for level in range(7))
    tried = queries("signhunter", "linf", 0.125, (3, 4, 4), sweep + 1, lambda change: (change * weight).sum((1, 2, 3)))
    assert (tried[0] == 0.125).all()
    assert (tried[1] == -0.125).all()
    assert (tried[2, :, :2] == -tried[2, :, 2:]).all()
    # The next sweep adds ε to every pixel of its anchor, which is the best corner of the ball.
    assert torch.equal(tried[sweep], 0.125 * (weight > 0))


def test_gfcs_with_the_true_gradient_needs_the_steps_that_geometry_gives():
    target = Linear(classes=2)
    job = make_job("gfcs", classifier=target, epsilon=0.5, networks={"surrogate": Linear(classes=2)})
    job = replace(job, images=replace(job.images, pixels=0.35 + 0.3 * job.images.pixels))  # so that nothing is clipped
    distances = target(job.images.pixels).diff().abs()[:, 0] / (target.weight[1] - target.weight[0]).norm()
    outcomes = sorted(run_attack(job), key=lambda outcome: outcome.image)
    assert [outcome.calls for outcome in outcomes] == (1 + (distances / (0.163 * 0.5)).ceil()).tolist()


def test_gfcs_steps_backwards_and_passes_over_a_flat_surrogate():
    def run(*surrogates):
        job = make_job("gfcs", classifier=Linear(classes=2), networks={"surrogate": Ensemble(surrogates)})
        return {outcome.image: outcome.calls - 1 for outcome in run_attack(job) if outcome.success}

    true = run(Linear(classes=2))
    assert len(true) >= 6
    assert run(Linear(classes=2, scale=-1)) == {image: 2 * calls for image, calls in true.items()}
    assert run(Linear(classes=2, scale=0), Linear(classes=2)) == true
    assert run(Linear(classes=2, scale=0)) == {}
