"""The tests. Whoever runs them gives `form`, which is an attack's name with a norm and a goal that it supports."""

from dataclasses import replace

import pytest
import torch
from torch import Tensor

from querybench.benchmark.conformance.toys import Linear, by_image, make_job
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.records.format import Outcome
from querybench.methods.vocabulary import Counting, Goal, Norm

Form = tuple[str, Norm, Goal]

both_countings = pytest.mark.parametrize("counting", ["paper", "strict"])


@both_countings
def test_results_lie_in_the_ball_and_the_pixel_range_and_fool_the_target(form: Form, counting: Counting) -> None:
    job = make_job(*form, counting=counting)
    claims: list[tuple[Tensor, Tensor]] = []

    def keep(outcomes: list[Outcome], clean: Tensor, results: Tensor) -> list[Outcome]:
        claims.append((clean, results))
        return outcomes

    outcomes = run_attack(replace(job, budget=3 * job.budget), keep=keep)
    assert not [outcome.rejection for outcome in outcomes if outcome.rejection]
    assert sum(outcome.success for outcome in outcomes) >= 3, "It should fool a linear model on a few of 12 images."
    clean, results = (torch.cat(column) for column in zip(*claims, strict=True))
    labels, predicted = job.classifier(clean).argmax(1), job.classifier(results).argmax(1)
    assert results.min() >= 0
    assert results.max() <= 1
    order = 2 if job.threat.norm == "l2" else torch.inf
    assert (results - clean).flatten(1).norm(order, dim=1).max() <= job.threat.epsilon + 1e-6
    assert (predicted == (labels + 1) % 3 if job.threat.targeted else predicted != labels).all()


@both_countings
def test_calls_equal_what_the_model_saw(form: Form, counting: Counting) -> None:
    job = make_job(*form, classifier=(model := Linear()), counting=counting, count=4)
    for outcome in run_attack(job):
        model.seen = 0
        run_attack(job, skip=set(job.images.ids.tolist()) - {outcome.image})
        assert model.seen - outcome.verification_calls == outcome.calls >= outcome.queries > 0


@both_countings
@pytest.mark.parametrize("budget", [1, 2, 50, 51, 52, 161])
def test_the_budget_holds_and_a_refused_request_is_no_success(form: Form, counting: Counting, budget: int) -> None:
    outcomes = run_attack(make_job(*form, counting=counting, budget=budget, epsilon=1e-4, count=3))
    assert [(outcome.success, outcome.rejection) for outcome in outcomes] == [(False, None)] * 3
    assert max(outcome.queries if counting == "paper" else outcome.calls for outcome in outcomes) <= budget


@both_countings
def test_outcomes_do_not_depend_on_the_batch(form: Form, counting: Counting) -> None:
    job = make_job(*form, counting=counting)
    one, seven, everything = (by_image(run_attack(replace(job, batch_size=size))) for size in (1, 7, 12))
    assert one == seven == everything, "Take all randomness from batch.noise, and keep the images' rows apart."
    assert any(outcome.success for outcome in one)


def test_outcomes_do_not_depend_on_an_interruption(form: Form) -> None:
    job = make_job(*form, batch_size=5)
    kept: list[Outcome] = []

    def interrupt(outcomes: list[Outcome]) -> None:
        kept.extend(outcomes)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_attack(job, on_finished=interrupt)
    rest = run_attack(job, skip={outcome.image for outcome in kept})
    assert rest
    assert by_image(kept + rest) == by_image(run_attack(job))


def test_the_global_generator_is_untouched(form: Form) -> None:
    job, before = make_job(*form), torch.get_rng_state()
    run_attack(job)
    assert torch.equal(before, torch.get_rng_state()), "Take all randomness from batch.noise."


def test_a_target_that_never_reacts_ends_in_failure(form: Form) -> None:
    job = make_job(*form, count=2, budget=200)
    logits = torch.eye(3)[job.images.labels[0]]
    images = replace(job.images, labels=job.images.labels[[0, 0]])
    outcomes = run_attack(replace(job, images=images, classifier=lambda pixels: logits.expand(len(pixels), 3)))
    assert [(outcome.success, outcome.rejection) for outcome in outcomes] == [(False, None)] * 2
