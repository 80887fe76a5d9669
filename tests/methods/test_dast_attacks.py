"""The attacks of the DaST paper, against what is known about linear classifiers and against plain versions."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
import torch

from querybench.benchmark.conformance.toys import SHAPE, Linear, by_image, make_job
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.attacks.boundary import Boundary
from querybench.methods.attacks.gls import LocalSearch
from querybench.methods.attacks.transfer import CarliniWagner
from querybench.methods.randomness import seeded_generator


def two_classes(attack, norm, epsilon, **changes):
    """A job on images near mid-grey, so that no clip binds, with each image's distance from the boundary."""
    classifier = Linear(2)
    job = make_job(attack, norm, classifier=classifier, epsilon=epsilon, **changes)
    pixels = 0.5 + 0.2 * (job.images.pixels - 0.5)
    normal = classifier.weight[1] - classifier.weight[0]
    reach = classifier(pixels).diff().abs().flatten() / normal.norm(2 if norm == "l2" else 1)
    return replace(job, images=replace(job.images, pixels=pixels)), reach


@pytest.mark.parametrize("attack", ["fgsm", "bim"])
def test_sign_attacks_on_a_perfect_substitute_fool_exactly_the_images_within_reach(attack):
    job, reach = two_classes(attack, "linf", 0.006, count=40)
    outcomes = by_image(run_attack(job))
    assert [outcome.success for outcome in outcomes] == (reach < 0.006).tolist()
    assert 5 < (reach < 0.006).sum() < 35
    assert [outcome.l2_change for outcome in outcomes] == pytest.approx([0.006 * math.sqrt(75)] * 40, rel=1e-4)


def test_a_transfer_attack_follows_the_substitute_and_not_the_target():
    job, _ = two_classes("bim", "linf", 0.1)
    job.networks["substitute"].weight.neg_()
    assert {(outcome.success, outcome.calls) for outcome in run_attack(job)} == {(False, 1)}


def test_pgd_starts_uniformly_in_the_ball():
    job, _ = two_classes("pgd", "linf", 0.1, count=100)
    outcomes = run_attack(replace(job, attack=replace(job.attack, steps=0)))
    assert np.mean([outcome.l2_change**2 for outcome in outcomes]) == pytest.approx(75 * 0.1**2 / 3, rel=0.04)


@pytest.mark.parametrize("attack", [CarliniWagner(rate=0.002, steps=150), Boundary()], ids=["cw", "boundary"])
def test_attacks_with_no_radius_come_near_the_boundary(attack):
    job, reach = two_classes(attack, "l2", math.inf, count=6, budget=3_000)
    distances = torch.tensor([outcome.distance for outcome in by_image(run_attack(job))])
    assert (distances >= reach - 1e-5).all()
    # The Boundary attack sets out some ten times too far away, and is slow to close in.
    assert (distances / reach).median() < (2 if attack.name == "boundary" else 1.25)


def test_cw_returns_the_clean_image_if_it_never_fools_the_substitute():
    job = make_job(CarliniWagner(rate=1e-6), epsilon=math.inf)
    assert {(outcome.success, outcome.l2_change) for outcome in run_attack(job)} == {(False, 0)}


def plain_boundary(classifier, clean, label, generator, attack):
    queries = 0

    def fools(image):
        nonlocal queries
        queries += 1
        return classifier(image[None]).argmax() != label

    while not fools(noise := torch.empty(SHAPE).uniform_(generator=generator)):
        pass
    fades = (clean.lerp(noise, step / attack.fade_steps) for step in range(1, attack.fade_steps + 1))
    current = next(filter(fools, fades))
    sideways_step = inward_step = attack.first_step
    spheres, candidates = deque(maxlen=100), deque(maxlen=30)
    for iteration in range(1, attack.max_iterations + 1):
        for _ in range(attack.candidates):
            offset, noise = current - clean, torch.empty(SHAPE).normal_(generator=generator)
            noise -= (noise * offset).sum() / offset.square().sum() * offset
            turned = offset + sideways_step * offset.norm() * noise / noise.norm()
            sphere = (clean + turned / math.sqrt(1 + sideways_step**2)).clamp(0, 1)
            way = max(0, inward_step * offset.norm() + sphere.dist(clean) - offset.norm())
            candidate = (sphere + way * (clean - sphere) / sphere.dist(clean)).clamp(0, 1)
            if iteration % 10 == 0:
                spheres.append(bool(fools(sphere)))
                if not spheres[-1]:
                    continue
                candidates.append(bool(fools(candidate)))
            if candidates[-1] if iteration % 10 == 0 else fools(candidate):
                current = min(current, candidate, key=clean.dist)
                break
        for window in (spheres, candidates):
            if len(window) == window.maxlen and not 0.2 <= np.mean(window) <= 0.5:
                factor = 1.5 if np.mean(window) > 0.5 else 1 / 1.5
                inward_step *= factor
                sideways_step *= factor if window is spheres else 1
                window.clear()
    return queries, current.dist(clean).item()


def test_the_boundary_attack_is_its_plain_version():
    attack = Boundary(first_step=0.03, max_iterations=150, fade_steps=20)
    job = make_job(attack, epsilon=math.inf, count=3, budget=10_000)
    for outcome, pixels in zip(by_image(run_attack(job)), job.images.pixels, strict=True):
        generator = seeded_generator(0, "attack", outcome.image)
        queries, distance = plain_boundary(job.target, pixels, outcome.label, generator, attack)
        assert (outcome.queries, outcome.distance) == (queries, pytest.approx(distance, rel=1e-3))


def plain_local_search(classifier, image, label, generator, attack):
    def sample(allowed, count):
        lots = torch.empty(SHAPE).uniform_(generator=generator)[0]
        return sorted(allowed, key=lambda position: -lots[position])[:count]

    image, queries, everywhere = image.clone(), 0, list(np.ndindex(SHAPE[1:]))
    candidates = sample(everywhere, attack.changed)
    for _ in range(attack.max_rounds):
        scores = {}
        for row, column in sample(candidates, attack.candidates):
            probe = image.clone()
            probe[:, row, column] = 0.5 + 10 * (probe[:, row, column] - 0.5).sign()
            scores[row, column] = classifier(probe[None]).double().softmax(1)[0, label]
        chosen = sorted(scores, key=scores.get)[-attack.changed :]
        for row, column in chosen:
            grown = 1.5 * (image[:, row, column] - 0.5)
            image[:, row, column] = grown + (grown < -0.5).float() - (grown > 0.5).float() + 0.5
        queries += len(scores) + 1
        if classifier(image[None]).argmax() != label:
            return True, queries
        candidates = [at for at in everywhere if any(np.abs(np.subtract(at, near)).max() <= 1 for near in chosen)]
    return False, queries


def test_the_local_search_is_its_plain_version():
    attack = LocalSearch(candidates=9, changed=2, reach=1, max_rounds=6)
    job = make_job(attack, classifier=Linear(scale=0.1), epsilon=math.inf, count=20)
    images = job.images
    expected = [
        plain_local_search(job.target, pixels, label, seeded_generator(0, "attack", image), attack)
        for pixels, label, image in zip(images.pixels, images.labels, images.ids.tolist(), strict=True)
    ]
    assert [(outcome.success, outcome.queries) for outcome in by_image(run_attack(job))] == expected
    assert len(set(expected)) > 5
