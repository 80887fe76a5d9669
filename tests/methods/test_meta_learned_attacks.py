"""The Simulator Attack and Meta Attack, against plain one-image versions that fine-tune real copies of the network."""

import math
from collections import deque
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from torch.nn.functional import mse_loss, normalize

from querybench.benchmark.conformance.toys import SHAPE, Linear, PixelMap, by_image, make_job
from querybench.benchmark.engine.runner import run_attack
from querybench.methods import copies
from querybench.methods.attacks.simulator import Simulator
from querybench.methods.copies import Copies
from querybench.methods.targets.target import Local
from querybench.models.architectures.autoencoder import autoencoder
from querybench.models.architectures.resnet import cifar_resnet
from querybench.models.datasets import DATASETS
from querybench.models.datasets.samples import bundled_sample
from querybench.models.registry import get_model
from tests.methods.test_published_rules import assert_same_counts, both_norms, direction, project


def tune(network, loss, steps):
    optimiser = torch.optim.Adam(network.requires_grad_().parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    network.requires_grad_(False)


def margin(logits, label):
    return logits[..., torch.arange(logits.shape[-1]) != label].amax(-1) - logits[..., label]


def plain_simulator(job, row, generator):
    attack, norm, clean, label = job.attack, job.threat.norm, job.images.pixels[row], job.images.labels[row]
    simulator, queue = deepcopy(job.networks["simulator"]), deque(maxlen=attack.queue_length)

    def queue_loss():
        probes, logits = map(torch.stack, zip(*queue, strict=True))
        return sum(mse_loss(simulator(probes[:, side]), logits[:, side]) for side in (0, 1))

    x, prior, queries = clean, torch.zeros(SHAPE), 0
    for step in range(1, attack.max_steps + 1):
        explore = 0.3 * torch.randn(SHAPE, generator=generator) / math.sqrt(clean.numel())
        centre = prior if norm == "l2" else prior.tanh()
        pair = torch.stack([x + attack.probe_length * direction(centre + e, "l2") for e in (explore, -explore)])
        if step <= 10 or (step - 10) % attack.interval == 0:
            if (queries := queries + 2) > job.budget:
                return None
            logits = job.target(pair)
            queue.append((pair, normalize(logits)))
            if step >= 10:
                tune(simulator, queue_loss, 10 if step == 10 else int(torch.randint(3, 6, (), generator=generator)))
        else:
            logits = simulator(pair)
        ahead, behind = margin(normalize(logits), label)
        prior = prior + attack.prior_rate * (ahead - behind) / (attack.probe_length * 0.3) * explore
        x = project(x + attack.step_size * direction(prior, norm), clean, norm, job.threat.epsilon)
        if margin(job.target(x[None]), label) > 0:
            return queries
    return None


def plain_meta(job, row, generator):
    attack, norm, clean, label = job.attack, job.threat.norm, job.images.pixels[row], job.images.labels[row]
    network, change, queries, chosen = deepcopy(job.networks["autoencoder"]), torch.zeros(SHAPE), 0, None

    def loss(x):
        return 0.5 * (-margin(job.target(x[None]).log_softmax(1), label)).clamp(min=0).item()

    for step in range(1, 1001):
        x = clean + change
        if norm == "l2":
            x = ((((2 * clean.double() - 1) * (1 - 1e-6)).atanh() + change).tanh() / 2 + 0.5).float()
        queries += 1 + attack.pixels * (step % attack.interval == 0)
        if queries > job.budget:
            return None
        if loss(x) == 0 and (norm == "linf" or (x - clean).norm() <= job.threat.epsilon):
            return queries
        gradient = None
        if step % attack.interval == 0:
            gradient = torch.zeros(clean.numel())
            for pixel in chosen:
                gradient[pixel] = (loss(x + 1e-4 * torch.eye(clean.numel())[pixel].view(SHAPE)) - loss(x)) / 2e-4
            gradient /= gradient.std(correction=0) + 1e-23
            tune(network, lambda x=x, at=chosen, wanted=gradient: mse_loss(network(x).flatten()[at], wanted[at]), 20)
        predicted = network(x).flatten()
        chosen = predicted.abs().topk(attack.pixels).indices
        gradient = (predicted if gradient is None else gradient)[chosen]
        change.view(-1)[chosen] -= 0.01 * gradient / (gradient.abs() + 1e-8)
        if norm == "linf":
            change = project(clean + change, clean, norm, job.threat.epsilon) - clean
    return None


@both_norms
@pytest.mark.parametrize("queue_length", [4, 10, 15])
def test_the_simulator_attack_matches_a_plain_version(norm, queue_length):
    job = make_job("simulator", norm)
    attack = replace(job.attack, queue_length=queue_length, step_size=job.attack.step_size / 2)
    assert_same_counts(replace(job, attack=attack), plain_simulator)


@both_norms
def test_meta_attack_matches_a_plain_version(norm):
    job = make_job("meta", norm, networks={"autoencoder": PixelMap(scale=0.1)})
    assert_same_counts(replace(job, attack=replace(job.attack, pixels=40)), plain_meta)


@pytest.mark.parametrize(
    ("name", "interval"), [("simulator", 5), ("simulator_m3", 3), ("simulator_frozen", 5), ("simulator_schedule", 5)]
)
def test_the_simulator_is_charged_only_for_the_targets_steps(name, interval):
    successes = [outcome for outcome in run_attack(make_job(name, "linf", count=30)) if outcome.success]
    assert min(outcome.steps for outcome in successes) < 10 < max(outcome.steps for outcome in successes) - 2 * interval
    for outcome in successes:
        assert outcome.queries == 2 * min(outcome.steps, 10) + 2 * (max(outcome.steps - 10, 0) // interval)
        assert outcome.calls == outcome.queries + outcome.steps


def test_the_cap_on_steps_stops_the_queries_short_of_the_budget():
    job = make_job("simulator_schedule", epsilon=1e-4, count=1, budget=100)
    (outcome,) = run_attack(replace(job, attack=replace(job.attack, max_steps=100)))
    assert (outcome.success, outcome.steps, outcome.queries) == (False, 100, 56)
    assert job.attack.max_steps == 10_000


@pytest.mark.parametrize(("goal", "interval"), [("untargeted", 5), ("targeted", 3)])
def test_meta_attack_pays_one_query_a_step_and_its_pixels_every_mth(goal, interval):
    successes = [outcome for outcome in run_attack(make_job("meta", "linf", goal, budget=1000)) if outcome.success]
    assert max(outcome.steps for outcome in successes) > 2 * interval
    for outcome in successes:
        assert outcome.queries == outcome.calls == outcome.steps + math.prod(SHAPE) * (outcome.steps // interval)


@pytest.mark.parametrize("name", ["simulator", "meta"])
def test_the_memory_bound_limits_the_batch_and_changes_no_outcome(name, monkeypatch):
    job = make_job(name, "linf")
    (network,) = job.networks.values()
    before, unbounded, sizes, fresh = deepcopy(network.state_dict()), by_image(run_attack(job)), [], Copies.fresh
    monkeypatch.setattr(copies, "MAX_HELD_WEIGHTS", 3 * sum(parameter.numel() for parameter in network.parameters()))
    monkeypatch.setattr(Copies, "of", Copies)
    monkeypatch.setattr(Copies, "fresh", lambda self, count: sizes.append(count) or fresh(self, count))
    assert by_image(run_attack(job)) == unbounded
    assert max(sizes) == 3
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("build", [lambda: cifar_resnet(3, depth=8, width=4), lambda: autoencoder(widths=(4, 4))])
def test_copies_side_by_side_tune_like_separate_networks(build):
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        network, inputs = build().double().eval().requires_grad_(False), torch.rand(3, 2, 3, 8, 8).double()
    held, steps = Copies(network), torch.tensor([2, 0, 4])
    weights = held.fresh(3)
    held.fine_tune(weights, inputs, lambda outputs, rows: outputs.flatten(1).square().mean(1), steps, 0.01)
    for row, predicted in enumerate(held.predict(weights, inputs, steps >= 0)):
        alone = deepcopy(network)
        tune(alone, lambda alone=alone, row=row: alone(inputs[row]).square().mean(), steps[row])
        torch.testing.assert_close(predicted, alone(inputs[row]))


def test_unit_logits_make_bandits_blind_to_the_scale_of_the_scores():
    def counts(name, scale):
        return [outcome.queries for outcome in run_attack(make_job(name, "linf", classifier=Linear(scale=scale)))]

    assert counts("bandits_unit", 1) == counts("bandits_unit", 64)
    assert counts("bandits", 1) != counts("bandits", 64)


class InFloat64(torch.nn.Module):
    """A bundled network whose rounding is too fine to depend on the batch."""

    def __init__(self, name):
        super().__init__()
        self.classifier = get_model(f"{name}_cifar10.bundled").load().classifier.double()

    def forward(self, pixels):
        return self.classifier(pixels.double()).float()


@pytest.mark.parametrize(
    ("name", "network", "budget"), [("simulator", "simulator_linf", 60), ("meta", "autoencoder", 400)]
)
def test_on_real_networks_no_image_depends_on_the_others(name, network, budget):
    job, target = make_job(name, "linf", epsilon=0.1, budget=budget), InFloat64("small_alexnet")
    images = bundled_sample(DATASETS["cifar10"])[:6]
    images = replace(images, labels=target(images.pixels / 255).argmax(1))
    networks = dict.fromkeys(job.networks, InFloat64(f"small_{network}"))
    job = replace(job, attack=replace(job.attack, step_size=4 * job.attack.step_size))
    job = replace(job, target=Local(target), classes=10, images=images, networks=networks)
    together = by_image(run_attack(job))
    assert by_image(run_attack(replace(job, batch_size=1))) == together
    assert any(outcome.success and outcome.queries > 20 for outcome in together)


def test_a_simulator_that_blows_up_is_as_good_as_none():
    job = make_job("simulator", "linf", networks={"simulator": Linear(scale=torch.inf)})
    blown, none = run_attack(job), run_attack(make_job("simulator_schedule", "linf"))
    assert sum(outcome.success for outcome in blown) >= sum(outcome.success for outcome in none) - 2 > 0


def test_strict_counting_lifts_the_cap_and_spares_meta_attack_its_last_measurement():
    job = make_job("simulator_schedule", epsilon=1e-4, count=1, counting="strict")
    assert run_attack(replace(job, attack=replace(job.attack, max_steps=20)))[0].steps > 100
    outcomes = [
        outcome
        for outcome in run_attack(
            make_job("meta", "linf", count=40, counting="strict", networks={"autoencoder": PixelMap(1)})
        )
        if outcome.success
    ]
    assert any(outcome.steps % 5 == 0 for outcome in outcomes)
    assert all(outcome.calls == outcome.steps + 75 * ((outcome.steps - 1) // 5) for outcome in outcomes)


def test_tracing_records_the_error_on_each_new_pair_and_changes_nothing_else():
    job = make_job("simulator", "linf")
    traced = by_image(run_attack(replace(job, attack=replace(job.attack, traced_answers=4))))
    assert [outcome.model_copy(update={"trace": None}) for outcome in traced] == by_image(run_attack(job))
    assert [len(outcome.trace or ()) for outcome in traced] == [min(max(o.queries // 2 - 10, 0), 4) for o in traced]
    frozen = replace(job, attack=replace(job.attack, traced_answers=4, tuning_rate=0))
    untuned = by_image(run_attack(frozen))
    first_errors = [sum(outcome.trace[0] for outcome in run if outcome.trace) for run in (traced, untuned)]
    assert first_errors[0] < first_errors[1]
    job.networks["simulator"].weight.mul_(4)
    assert by_image(run_attack(frozen)) == untuned, "the attack ignores a Simulator's scale, and so must its error"


def test_images_that_join_wait_for_the_others_phase_and_no_departure_copies_the_weights(monkeypatch):
    job, seen, step = make_job("simulator", "linf", batch_size=4), [], Simulator.step

    def watched(self, batch, state):
        seen.append(
            (len(set((batch.steps % self.interval).tolist())), state.weights.data_ptr(), int(batch.steps.max()))
        )
        return step(self, batch, state)

    monkeypatch.setattr(Simulator, "step", watched)
    run_attack(job)
    assert {phases for phases, _, _ in seen} == {1}
    assert all(now[1] == before[1] for before, now in pairwise(seen) if now[2])
