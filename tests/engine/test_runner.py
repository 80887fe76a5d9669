import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
import torch

from querybench.benchmark.conformance.toys import Linear, by_image, make_job
from querybench.benchmark.engine.active_batch import ActiveBatch
from querybench.benchmark.engine.runner import Run, run_attack
from querybench.benchmark.engine.verify import verify
from querybench.methods.attack import Attack, State, Traits
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True, kw_only=True)
class Claims(Attack):
    name = "claims"
    propose: Callable
    claim: bool = True

    def start(self, batch):
        return State(current=batch.origin)

    def step(self, batch, state):
        state.current = self.propose(batch)
        return batch.full(self.claim, dtype=torch.bool)


class RandomImages(Attack):
    """Label-only, and with no radius."""

    name = "random"
    traits = Traits(access="labels", bounded=False)

    def start(self, batch):
        return State(current=batch.origin)

    def step(self, batch, state):
        state.current = batch.threat.project(0.5 + batch.noise.normal(), batch.clean)
        return batch.is_adversarial(batch.oracle.labels(state.current))


def wrong_class_image(batch):
    return (Linear().weight[(batch.classes + 1) % 3] > 0).float()


def move_the_clean_image_too(batch):
    return batch.clean.copy_(wrong_class_image(batch))


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(
    ("propose", "rejection"),
    [
        (lambda batch: batch.clean, "does not fool"),
        (wrong_class_image, "outside the ball"),
        (move_the_clean_image_too, "outside the ball"),
        (lambda batch: batch.clean - 1e-3, "outside [0, 1]"),
        (lambda batch: batch.clean * torch.nan, "outside [0, 1]"),
    ],
)
def test_a_dishonest_attack_is_caught(propose, rejection, norm):
    outcomes = run_attack(make_job(Claims(propose=propose), norm))
    assert [(outcome.success, rejection in outcome.rejection) for outcome in outcomes] == [(False, True)] * 12


def test_a_claim_after_the_budget_is_a_failure():
    def overspend(batch):
        batch.oracle.scores(torch.stack([batch.clean] * 3, 1))
        return wrong_class_image(batch)

    job = make_job(Claims(propose=overspend), epsilon=100)
    assert all(outcome.success for outcome in run_attack(replace(job, budget=3)))
    assert not any(outcome.success for outcome in run_attack(replace(job, budget=2)))


def test_an_attack_that_never_spends_is_stopped():
    with pytest.raises(QuerybenchError, match="without a query"):
        run_attack(make_job(Claims(propose=lambda batch: batch.clean, claim=False)))


def test_a_label_only_attack_with_no_radius_is_judged_by_its_distance():
    outcomes = run_attack(make_job(RandomImages(), epsilon=math.inf))
    assert all(outcome.success and outcome.distance > 2 for outcome in outcomes)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_target_that_returns_nan_stops_the_run(value):
    broken = Local(lambda pixels: Linear()(pixels) + torch.tensor([0, value, 0]))
    with pytest.raises(QuerybenchError, match="target returned NaN"):
        run_attack(make_job("bandits", target=broken))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (make_job("rgf", goal="targeted"), "no targeted l2 form"),
        (make_job("prgf", networks={}), "Give it a surrogate"),
        (make_job("nes", goal="targeted", starts=None), "Give it starts"),
        (make_job("bandits", epsilon=math.inf), "needs a radius"),
    ],
)
def test_an_unusable_job_is_refused(job, message):
    with pytest.raises(QuerybenchError, match=message):
        run_attack(job)


def test_waiting_images_take_the_place_of_finished_ones():
    steps_seen = []

    def propose(batch):
        steps_seen.append(batch.steps.tolist())
        batch.oracle.scores(torch.stack([batch.clean] * 3, 1), where=batch.classes == batch.classes[0])
        return batch.clean

    run_attack(make_job(Claims(propose=propose, claim=False), budget=5, batch_size=4))
    assert max(map(len, steps_seen)) == 4
    assert any(min(steps) == 0 < max(steps) for steps in steps_seen)


def test_arithmetic_is_true_float32_and_the_callers_flags_return(monkeypatch, request):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.conv, "fp32_precision", "none"))
    torch.backends.mkldnn.conv.fp32_precision = "bf16"

    def flags():
        backends = torch.backends
        precisions = backends.cudnn.conv.fp32_precision, backends.mkldnn.conv.fp32_precision
        return *precisions, backends.cudnn.benchmark, torch.is_autocast_enabled("cpu")

    inside = set()
    job = make_job(Claims(propose=lambda batch: inside.add(flags()) or batch.clean))
    with torch.autocast("cpu"):
        before = flags()
        run_attack(job)
        assert flags() == before
    assert inside == {("ieee", "ieee", False, False)}
    assert torch.backends.cudnn.allow_tf32, "the older getter still works"


def test_verification_forgives_rounding_error_and_notes_what_survives_8_bits():
    def threshold(pixels):
        brightness = pixels.flatten(1)
        return torch.cat([torch.full_like(brightness, 100.2), 255 * brightness], 1)

    claimed = torch.tensor([100.1, 100.1999, 100.3, 100.6]).view(4, 1, 1, 1) / 255
    clean = torch.full_like(claimed, 100 / 255)
    judgements = verify(Local(threshold), Threat("linf", "untargeted", 1 / 255), claimed, clean, torch.zeros(4).long())
    assert [judgement.rejection is None for judgement in judgements] == [False, True, True, True]
    assert [judgement.survives_8_bits for judgement in judgements] == [False, False, False, True]


def test_a_tie_on_the_untouched_image_is_no_success():
    clean = torch.full((1, 1, 1, 1), 0.5)
    tied = Local(lambda pixels: torch.ones(len(pixels), 2))
    assert verify(tied, Threat("l2", "untargeted", 1), clean, clean, torch.tensor([0]))[0].rejection


def test_a_failure_says_why_it_ended():
    def stops(attack, budget):
        return {outcome.stop for outcome in run_attack(make_job(attack, "linf", epsilon=1e-5, budget=budget))}

    assert stops("square", 7) == {"budget spent"}
    assert stops("nes", 70) == {"request too large"}
    assert stops("fgsm", 7) == {"gave up"}


def approach(batch):
    """Fools the model from ever closer at first, and then from afar, and from outside [0, 1]."""
    share = torch.tensor([1.0, 0.9, 0.8, 0.95, 0.7, 1, 1])[batch.steps].view(-1, 1, 1, 1)
    point = batch.clean.lerp(wrong_class_image(batch), share)
    point[batch.steps == 4, 0, 0, 0] = -1e-3
    batch.oracle.labels(point)
    return batch.clean


def test_the_witness_keeps_the_closest_point_that_fooled_the_target_even_in_a_failure():
    job = make_job(Claims(propose=approach, claim=False), budget=6, counting="strict")
    for outcome, clean, label in zip(by_image(run_attack(job)), job.images.pixels, job.images.labels, strict=True):
        whole = float(clean.dist((Linear().weight[(label + 1) % 3] > 0).float()))
        assert not outcome.success
        assert outcome.closest == [
            (calls, pytest.approx(share * whole)) for calls, share in ((1, 1), (2, 0.9), (3, 0.8))
        ]


def test_a_restored_state_is_not_copied():
    job = make_job("square", "linf", epsilon=1e-6)
    (run := Run(job)).step(job.batching)
    saved = run.saved()
    lineup = ActiveBatch([], job.device)
    lineup.restore(saved["lineup"])
    lineup.fill(len(job.images), pytest.fail, lambda: True)
    assert lineup.state.current.data_ptr() == saved["lineup"]["state"]["current"].data_ptr()
