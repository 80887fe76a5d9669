"""The settings that a user's model gets, against the faults that table cells keep."""

from dataclasses import replace

import pytest
import torch

from querybench.benchmark.conformance.toys import SHAPE, Linear, make_job
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.plan import describe_attack
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.registry import get_attack
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.datasets.images import Images


def successes(*form, **changes):
    return sum(outcome.success for outcome in run_attack(make_job(*form, counting="strict", **changes)))


@pytest.mark.parametrize("name", ["nes", "rgf", "fgsm"])
def test_confidence_does_not_blind_it(name):
    usual, confident = (successes(name, "linf", classifier=Linear(scale=scale), suited=True) for scale in (1, 2.0**10))
    assert confident >= usual > successes(name, "linf", classifier=Linear(scale=2.0**10))


@pytest.mark.parametrize("goal", ["untargeted", "targeted"])
def test_pgd_is_no_weaker_than_fgsm(goal):
    jobs = (make_job(name, "linf", goal, classifier=Linear(), suited=True, count=100) for name in ("pgd", "fgsm"))
    networks = {"substitute": torch.nn.Sequential(Linear(seed=9), torch.nn.Tanh())}
    pgd, fgsm = ({each.image for each in run_attack(replace(job, networks=networks)) if each.success} for job in jobs)
    assert fgsm
    assert pgd >= fgsm


@pytest.mark.parametrize("name", ["nes", "rgf", "bandits"])
def test_steps_follow_the_radius(name):
    """Shrinking the images towards grey shrinks every distance from the boundary alike."""

    def calls(scale):
        job = make_job(name, "l2", classifier=Linear(classes=2), suited=True, epsilon=0.4 * scale, budget=1_000)
        images = replace(job.images, pixels=0.5 + scale * (job.images.pixels - 0.5))
        return sum(outcome.calls for outcome in run_attack(replace(job, images=images)))

    assert calls(1 / 20) == pytest.approx(calls(1 / 2), rel=0.2)


def test_nes_keeps_its_step_while_it_gains():
    job = make_job("nes", "l2", classifier=Linear(classes=2), suited=True, epsilon=50, budget=3_000)
    slow = replace(job.attack, max_step=0.01, min_step=1e-6)
    mended, released = (run_attack(replace(job, attack=replace(slow, mended=each))) for each in (True, False))
    assert sum(outcome.success for outcome in mended) > sum(outcome.success for outcome in released)


def test_targeted_nes_needs_no_image_of_the_wanted_class():
    assert successes("nes", "l2", "targeted", suited=True, starts=None) > 6


@pytest.mark.parametrize("name", ["bandits", "rgf"])
def test_tiles_find_the_smooth_gradient_of_a_large_image(name):
    coarse = torch.randn(1, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    normal = torch.nn.functional.interpolate(coarse, 224, mode="bilinear")
    threat, kind = Threat("linf", "untargeted", 0.05), get_attack(name)

    def classifier(points):
        lead = ((points - 0.5) * normal).sum((1, 2, 3)) / normal.abs().sum() - 0.003
        return 1_000 * torch.stack([0 * lead, lead], 1)

    images = Images(torch.full_like(normal, 0.5), torch.tensor([0]), torch.tensor([0]))
    job = Job(
        attack=kind.as_published("", threat),
        threat=threat,
        target=Local(classifier),
        classes=2,
        images=images,
        budget=310,
    )
    (published,), (suited,) = run_attack(job), run_attack(replace(job, attack=kind.suited_to(threat, normal.shape[1:])))
    assert (published.success, suited.success) == (False, True)


def test_the_switch_is_in_the_records_of_suited_attacks_only():
    threat, kind = Threat("linf", "untargeted", 8 / 255), get_attack("bandits")
    assert "mended" not in describe_attack(kind.as_published("cifar10", threat))["settings"]
    assert describe_attack(kind.suited_to(threat, SHAPE))["settings"]["mended"]
