"""The arithmetic and the charges of each attack, against plain one-image versions and closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from querybench.benchmark.conformance.toys import SHAPE, Linear, by_image, make_job
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.attacks.nes import NES
from querybench.methods.attacks.prgf import optimal_bias
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat

both_norms = pytest.mark.parametrize("norm", ["l2", "linf"])


def project(x, clean, norm, radius):
    change = x - clean
    change = change.clamp(-radius, radius) if norm == "linf" else change * min(1, radius / change.norm())
    return (clean + change).clamp(0, 1)


def direction(gradient, norm):
    return gradient.sign() if norm == "linf" else gradient / gradient.norm()


def plain_bandits(job, row, generator):
    """Algorithm 2 without its Simulator, with the exponentiated update written out."""
    attack, norm, clean, label = job.attack, job.threat.norm, job.images.pixels[row], job.images.labels[row]

    def loss(x):
        logits = job.target(x[None])[0]
        return logits[torch.arange(3) != label].max() - logits[label]

    x, prior = clean, torch.zeros(SHAPE)
    for queries in range(2, job.budget + 1, 2):
        explore = attack.exploration * torch.randn(SHAPE, generator=generator) / math.sqrt(clean.numel())
        ahead, behind = (loss(x + attack.probe_length * direction(prior + e, "l2")) for e in (explore, -explore))
        update = attack.prior_rate * (ahead - behind) / (attack.probe_length * attack.exploration) * explore
        if norm == "l2":
            prior = prior + update
        else:
            up, down = (1 + prior) * update.exp(), (1 - prior) * (-update).exp()
            prior = (up - down) / (up + down)
        x = project(x + attack.step_size * direction(prior, norm), clean, norm, job.threat.epsilon)
        if loss(x) > 0:
            return queries
    return None


def plain_nes(job, row, generator):
    attack, norm, epsilon, clean = job.attack, job.threat.norm, job.threat.epsilon, job.images.pixels[row]
    label = (job.images.labels[row] + job.threat.targeted) % 3
    x = job.starts[row] if job.threat.targeted else clean
    gradient, history, max_step, queries = 0, [], attack.max_step, 0
    radius, best_shrink = attack.first_radius, attack.first_shrink
    while queries <= job.budget:
        noise = torch.randn(25, *SHAPE, generator=generator)
        noise = torch.cat([noise, -noise])
        losses = cross_entropy(job.target(x + 1e-3 * noise), label.expand(50), reduction="none")
        queries += 50
        gradient = 0.9 * gradient + 0.1 * (losses.view(50, 1, 1, 1) * noise).mean(0) / 1e-3
        history = [*history, losses.mean()][-5:]
        if len(history) == 5 and history[-1] > history[0]:
            max_step, history = max(max_step / 2, attack.min_step), []
        if not job.threat.targeted:
            x = project(x + max_step * direction(gradient, norm), clean, norm, epsilon)
            if job.target(x[None]).argmax() != label:
                break
            continue
        step, shrink = max_step, best_shrink if radius > epsilon else 0
        while True:
            smaller = max(radius - shrink, epsilon)
            candidate = project(x - step * direction(gradient, norm), clean, norm, smaller)
            queries += 1
            if job.target(candidate[None]).argmax() == label:
                x, radius = candidate, smaller
                best_shrink = max(shrink, attack.min_shrink) if shrink > 0 else best_shrink
                break
            if step >= 2 * attack.min_step:
                step /= 2
            elif shrink == 0:
                break
            else:
                step, shrink = max_step, shrink / 2 if shrink / 2 >= 2e-3 else 0
        if radius <= epsilon:
            break
    return queries if queries <= job.budget else None


def plain_rgf(job, row, generator):
    """RGF, and P-RGF if the job has a surrogate."""
    norm, clean, label, pixels = job.threat.norm, job.images.pixels[row], job.images.labels[row], math.prod(SHAPE)
    x, sigma, queries, count = clean, 1e-4, 0, job.attack.directions

    def ask(points):
        nonlocal queries
        queries += len(points)
        return cross_entropy(job.target(points), label.expand(len(points)), reduction="none")

    def rms1(vectors):
        return torch.stack([direction(vector, "l2") * math.sqrt(pixels) for vector in vectors])

    def draw(number):
        return torch.randn(number, *SHAPE, generator=generator)

    for step in range(job.budget):
        loss, bias = ask(x[None]), 0
        if sigma != 1e-4 and step % 2 == 0 and (ask(x + 1e-4 * rms1(draw(2))) != loss).all():
            sigma = 1e-4
        if surrogate := job.networks.get("surrogate"):
            (prior,) = rms1(
                torch.func.grad(lambda image, net=surrogate: cross_entropy(net(image), label[None]))(x[None])
            )
            if step % 10 == 0 or step == 3:
                squared_slope = ((ask(x + sigma * rms1(draw(10))) - loss) / sigma).square().mean()
            while (change := ask(x + sigma * prior[None]) - loss) == 0:
                sigma *= 2
            cosine = (change / (sigma * (pixels * squared_slope).sqrt()))[0]
            gradient = prior = prior * cosine.sign()
            bias = optimal_bias(cosine, pixels, count)
        if bias < 1:
            noise = draw(count)
            if surrogate:
                noise = torch.stack(
                    [n - torch.cosine_similarity(n.flatten(), prior.flatten(), 0) * prior for n in noise]
                )
            directions = bias**0.5 * prior + (1 - bias) ** 0.5 * rms1(noise) if surrogate else rms1(noise)
            while not (changes := ask(x + sigma * directions) - loss).any():
                sigma *= 5
            gradient = (changes.view(-1, 1, 1, 1) * directions).mean(0)
        x = project(x + job.attack.step_size * direction(gradient, norm), clean, norm, job.threat.epsilon)
        if queries > job.budget or job.target(x[None]).argmax() != label:
            break
    return queries if queries <= job.budget else None


def assert_same_counts(job, plain):
    ours = [outcome.queries if outcome.success else None for outcome in by_image(run_attack(job))]
    generators = [seeded_generator(0, "attack", image) for image in job.images.ids.tolist()]
    theirs = [plain(job, row, generator) for row, generator in enumerate(generators)]
    # The two round differently, which now and then tips a comparison and sends one image another way.
    assert sum(one == other for one, other in zip(ours, theirs, strict=True)) >= len(ours) - 1
    assert len(set(ours)) > 3


@both_norms
def test_bandits_matches_a_plain_version(norm):
    assert_same_counts(make_job("bandits", norm, classifier=Linear(scale=0.2)), plain_bandits)


@pytest.mark.parametrize("name", ["rgf", "prgf"])
@pytest.mark.parametrize("resolution", [2**-30, 2**-11])
def test_rgf_matches_a_plain_version_also_when_the_loss_is_too_coarse_for_sigma(name, resolution):
    linear = Linear(scale=0.3)
    job = make_job(name, classifier=linear, budget=1000)
    attack = replace(job.attack, step_size=0.1, directions=10)
    job = replace(job, attack=attack, target=Local(lambda pixels: (linear(pixels) / resolution).round() * resolution))
    assert_same_counts(job, plain_rgf)


@pytest.mark.parametrize("scale", [0, 1000])
def test_prgf_does_without_a_surrogate_whose_gradient_vanishes(scale):
    outcomes = run_attack(make_job("prgf", classifier=Linear(scale=0.3), networks={"surrogate": Linear(scale=scale)}))
    assert all(outcome.success or outcome.steps > 3 for outcome in outcomes)


@pytest.mark.parametrize(
    ("attack", "norm", "goal"),
    [
        (NES(max_step=0.1), "l2", "untargeted"),
        (NES(max_step=0.01), "linf", "untargeted"),
        (NES(max_step=0.2, min_step=0.05, first_radius=6, first_shrink=2, min_shrink=0.3), "l2", "targeted"),
        (NES(max_step=0.1, min_step=0.01), "linf", "targeted"),
    ],
)
def test_nes_matches_a_plain_version(attack, norm, goal):
    assert_same_counts(make_job(attack, norm, goal, classifier=Linear(scale=0.3), budget=2000), plain_nes)


@both_norms
@pytest.mark.parametrize(
    ("name", "queries", "calls"),
    [
        ("bandits", lambda steps: 2 * steps, lambda steps: 3 * steps),
        ("nes", lambda steps: 50 * steps, lambda steps: 51 * steps),
        ("rgf", lambda steps: 51 * steps, lambda steps: 51 * steps + 1),
    ],
)
def test_charges_follow_the_papers_rule(name, queries, calls, norm):
    outcomes = run_attack(make_job(name, norm, classifier=Linear(scale=0.2), budget=2000))
    successes = [outcome for outcome in outcomes if outcome.success]
    assert successes
    for outcome in successes:
        assert (outcome.queries, outcome.calls) == (queries(outcome.steps), calls(outcome.steps))


def test_nes_pays_for_its_check_only_on_cifar100_in_linf():
    charged = [
        (dataset, norm)
        for dataset in ("cifar10", "cifar100")
        for norm in ("l2", "linf")
        if not NES.as_published(dataset, Threat(norm, "untargeted", 0.1)).free_check
    ]
    assert charged == [("cifar100", "linf")]
    successes = [outcome for outcome in run_attack(make_job(NES(max_step=0.1, free_check=False))) if outcome.success]
    assert {outcome.queries / outcome.steps for outcome in successes} == {51}


@pytest.mark.parametrize("sign", [1, -1])
def test_prgf_follows_a_perfect_prior_without_random_probes_even_if_it_is_reversed(sign):
    job = make_job("prgf", "linf", classifier=Linear(2, scale=0.2), budget=2000)
    job = replace(job, attack=replace(job.attack, directions=5), networks={"surrogate": Linear(2, scale=sign * 0.2)})
    successes = [outcome for outcome in run_attack(job) if outcome.success]
    assert max(outcome.steps for outcome in successes) > 11
    for outcome in successes:
        length_estimates = math.ceil(outcome.steps / 10) + (outcome.steps > 3)
        assert outcome.queries == 2 * outcome.steps + 10 * length_estimates


def test_rgf_pays_again_when_no_probe_changes_the_loss():
    linear = Linear(scale=0.2)
    job = make_job("rgf", classifier=linear, count=1, epsilon=5)
    clean = job.images.pixels

    def numb_nearby(pixels):
        # A probe moves each pixel by about σ: 1e-4 goes unnoticed, and 5e-4 does not.
        noticed = (pixels - clean).square().mean((1, 2, 3), keepdim=True).sqrt() > 2e-4
        return linear(torch.where(noticed, pixels, clean))

    (outcome,) = run_attack(replace(job, target=Local(numb_nearby)))
    assert (outcome.success, outcome.steps, outcome.queries) == (True, 1, 101)


@pytest.mark.parametrize("cosine", [0.0, 0.01, 0.03, 0.1, 0.17, 0.18, 0.9])
def test_the_bias_minimises_the_expected_error(cosine):
    pixels, directions = 3072, 50
    bias = np.linspace(0, 1, 100_001)
    # The error of the best-scaled estimate of a unit gradient, with covariance λvvᵀ + (1 − λ)(I − vvᵀ)/(D − 1).
    across = (1 - bias) / (pixels - 1)
    first = bias * cosine**2 + across * (1 - cosine**2)
    second = bias**2 * cosine**2 + across**2 * (1 - cosine**2)
    error = 1 - first**2 / np.maximum((1 - 1 / directions) * second + first / directions, 1e-300)
    assert optimal_bias(torch.tensor(cosine), pixels, directions).item() == pytest.approx(
        bias[error.argmin()], abs=1e-3
    )


def test_under_strict_counting_bandits_wastes_few_checks_and_misses_no_success():
    job = make_job("bandits", budget=3000)
    paper, strict = by_image(run_attack(job)), by_image(run_attack(replace(job, counting="strict")))
    pairs = [(free, paid) for free, paid in zip(paper, strict, strict=True) if free.success]
    assert all(paid.success for _, paid in pairs)
    assert sum(paid.calls for _, paid in pairs) < 0.8 * sum(free.calls for free, _ in pairs)

    # With just enough budget for the steps that suffice, only the last-chance check can find the success.
    for free, _ in pairs:
        (last,) = run_attack(
            replace(job, counting="strict", budget=free.queries + 1, images=job.images[job.images.ids == free.image])
        )
        assert last.success or last.calls > last.queries
