"""What every attack in the registry must do."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.nn.functional import normalize

from querybench.benchmark.runner import run_attack
from querybench.methods.attacks.simulator_controls import UnitBandits
from querybench.methods.registry import all_attacks
from tests.doubles import Linear, by_image, make_job

FORMS = [
    (name, norm, goal)
    for name, attack in all_attacks().items()
    for norm, goal in product(attack.traits.norms, attack.traits.goals)
    # These differ from `simulator` only in a setting or in the network that they are given.
    if name not in ("simulator_m3", "simulator_random_init", "simulator_vanilla")
    or (norm, goal) == ("l2", "untargeted")
]
every_form = pytest.mark.parametrize("form", FORMS, ids="-".join)
both_countings = pytest.mark.parametrize("counting", ["paper", "strict"])


@pytest.fixture
def watch(monkeypatch):
    """Run a job, and return its outcomes and the (batch, iterate, claims) of every step."""

    def run(job):
        steps, step = [], type(job.attack).step

        def watched(self, batch, state):
            claimed = step(self, batch, state)
            steps.append((batch, state.current.clone(), claimed & ~batch.oracle.exhausted))
            return claimed

        monkeypatch.setattr(type(job.attack), "step", watched)
        return run_attack(job), steps

    return run


@every_form
@both_countings
def test_results_lie_in_the_ball_and_the_pixel_range_and_fool_the_target(form, counting, watch):
    job = make_job(*form, counting=counting)
    outcomes, steps = watch(replace(job, budget=3 * job.budget))
    results = torch.cat([current[claimed] for _, current, claimed in steps])
    clean = torch.cat([batch.clean[claimed] for batch, _, claimed in steps])
    labels, predicted = job.classifier(clean).argmax(1), job.classifier(results).argmax(1)

    assert len(results) == sum(outcome.success for outcome in outcomes) >= 3
    assert results.min() >= 0
    assert results.max() <= 1
    order = 2 if job.threat.norm == "l2" else torch.inf
    assert (results - clean).flatten(1).norm(order, dim=1).max() <= job.threat.epsilon + 1e-6
    assert (predicted == (labels + 1) % 3 if job.threat.targeted else predicted != labels).all()


@every_form
@both_countings
def test_calls_equal_what_the_model_saw(form, counting):
    job = make_job(*form, counting=counting, count=4)
    for outcome in run_attack(job):
        job.classifier.seen = 0
        run_attack(job, skip=set(job.images.ids.tolist()) - {outcome.image})
        assert job.classifier.seen - outcome.verification_calls == outcome.calls >= outcome.queries > 0


@every_form
@both_countings
@pytest.mark.parametrize("budget", [1, 2, 50, 51, 52, 161])
def test_the_budget_holds_and_is_used(form, counting, budget):
    outcomes = run_attack(make_job(*form, counting=counting, budget=budget, epsilon=1e-4, count=3))
    spent = [outcome.queries if counting == "paper" else outcome.calls for outcome in outcomes]
    assert [outcome.success for outcome in outcomes] == [False] * 3
    assert max(spent) <= budget
    if "substitute" in all_attacks()[form[0]].traits.networks:
        assert spent == [1] * 3
    elif form[0] != "gls":  # It gives up once it has left the ball.
        assert min(spent) > budget - 125


@every_form
@both_countings
def test_outcomes_do_not_depend_on_the_batch(form, counting):
    job = make_job(*form, counting=counting)
    one, seven, everything = (by_image(run_attack(replace(job, batch_size=size))) for size in (1, 7, 12))
    assert one == seven == everything
    assert any(outcome.success for outcome in one)


@every_form
def test_outcomes_do_not_depend_on_an_interruption(form):
    job, kept = make_job(*form, batch_size=5), []

    def interrupt(outcomes):
        kept.extend(outcomes)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_attack(job, on_finished=interrupt)
    rest = run_attack(job, skip={outcome.image for outcome in kept})
    assert rest
    assert by_image(kept + rest) == by_image(run_attack(job))


@every_form
def test_the_seed_decides_the_draws_and_the_global_generator_is_untouched(form):
    job, before = make_job(*form), torch.get_rng_state()
    draws_nothing = form[0] in ("meta", "fgsm", "bim", "cw")
    assert (run_attack(job) == run_attack(replace(job, seed=1))) == draws_nothing
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("form", [form for form in FORMS if form[0] not in ("boundary", "gls")], ids="-".join)
def test_on_a_linear_model_the_steps_follow_the_true_gradient(form, watch):
    name, norm, goal = form
    classifier = Linear(classes=2, scale=0.3)
    job = make_job(name, norm, goal, classifier=classifier, count=60, epsilon={"l2": 50, "linf": 1}[norm], budget=130)
    _, steps = watch(replace(job, batch_size=60))
    batch, current, _ = next(step for step in steps if (step[1] - step[0].origin).abs().max() > 1e-4)
    # With two classes, either goal is to raise the other class over the true one.
    origin = batch.origin.clone().requires_grad_()
    logits = normalize(classifier(origin)) if isinstance(job.attack, UnitBandits) else classifier(origin)
    (gradient,) = torch.autograd.grad(((logits[:, 1] - logits[:, 0]) * (1 - 2 * job.images.labels)).sum(), origin)
    cosines = torch.cosine_similarity((current - batch.origin).flatten(1), gradient.flatten(1))
    # Steps that ignore the gradient would have a mean cosine of zero.
    assert cosines.mean() > 3.5 * cosines.std() / len(cosines) ** 0.5


@every_form
def test_a_target_that_never_reacts_ends_in_failure(form):
    job = make_job(*form, count=2, budget=200)
    logits = torch.eye(3)[job.images.labels[0]]
    images = replace(job.images, labels=job.images.labels[[0, 0]])
    outcomes = run_attack(replace(job, images=images, classifier=lambda pixels: logits.expand(len(pixels), 3)))
    assert [(outcome.success, outcome.rejection) for outcome in outcomes] == [(False, None)] * 2
