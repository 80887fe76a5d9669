"""What counts as a success on a user's model, and what counts as a failure."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from querybench.benchmark import api
from querybench.benchmark.conformance.toys import Linear, by_image, make_job
from querybench.benchmark.engine.repetition import RISK, shares_that_hold
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.spec import DEFAULT_ATTACK
from querybench.methods.targets.target import Local
from querybench.models.datasets.images import Images
from tests.assess.test_resuming import Metered, outcomes
from tests.doubles import Noisy
from tests.engine.test_runner import Claims
from tests.user import IMAGES, Net


def coin(chance, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return lambda at: torch.rand(len(at), generator=generator) < chance


def test_a_coin_passes_no_more_often_than_the_risk_in_any_number_of_tries():
    tries = torch.arange(1, 101).expand(2_000, -1)
    passed = (shares_that_hold(coin(0.5), tries.flatten()) > 0).view_as(tries).any(1)
    assert 0 < passed.double().mean() <= RISK
    assert (shares_that_hold(coin(0.9), torch.ones(2_000)) > 0).double().mean() > 0.9


@pytest.mark.parametrize(("fools", "repeats"), [(True, 10), (False, 2)])
def test_a_steady_answer_is_soon_decided(fools, repeats):
    asked = []
    shares = shares_that_hold(lambda at: asked.append(at) or torch.tensor([fools]), torch.ones(1))
    assert (len(asked), shares.item()) == (repeats, fools)


def clear_images(job, lead):
    return job.images[job.threat.margin(Linear()(job.images.pixels), job.images.labels) < -lead]


@pytest.mark.parametrize("name", ["square", "bandits"])
def test_luck_is_no_success_and_its_repeats_are_charged(name):
    job = make_job(name, "linf", classifier=(model := Noisy(2)), epsilon=1e-6, counting="strict", budget=100)
    job = replace(job, images=clear_images(job, 1))
    assert any(outcome.success for outcome in run_attack(job)), "by the paper's rule"
    model.seen = 0
    found = run_attack(replace(job, sound=True))
    assert not any(outcome.success or outcome.rejection for outcome in found)
    assert model.seen == sum(outcome.calls for outcome in found) <= 100 * len(found)


def test_the_search_goes_on_to_a_point_that_holds_whatever_the_batch():
    job, kept = make_job("square", "linf", classifier=Noisy(0.2), counting="strict", sound=True, budget=200), {}
    found = by_image(run_attack(job, lambda outcome, exact, _: kept.setdefault(outcome.image, (outcome, exact))[0]))
    assert len(kept) >= 7
    assert all(Linear()(exact[None]).argmax() != each.label and each.holds > 0.5 for each, exact in kept.values())
    assert by_image(run_attack(replace(job, batch_size=5))) == found


def test_a_claim_that_was_never_asked_must_hold_too():
    job = make_job(Claims(propose=lambda batch: batch.clean), classifier=Noisy(1), counting="strict", budget=30)
    found = run_attack(replace(job, images=clear_images(job, 1), sound=True))
    assert {(outcome.stop, outcome.calls) for outcome in found} == {("budget spent", 30)}


@pytest.mark.parametrize("goal", ["untargeted", "targeted"])
@pytest.mark.parametrize("abstains", [True, False])
def test_a_tie_or_an_abstention_goes_to_the_defender(goal, abstains):
    def model(pixels):  # It says 1, until a pixel grows bright.
        doubt = [0.0, 0.0, 0.0] if abstains else [5.0, 5.0, 0.0]
        return torch.where(pixels.flatten(1)[:, :1] > 0.5, torch.tensor(doubt), torch.tensor([0.0, 5.0, 0.0]))

    images = Images(torch.full((4, 3, 5, 5), 0.45), torch.ones(4).long(), torch.arange(4))
    job = make_job("square", "linf", goal, images=images, target=Local(model), wanted=0 * images.labels, budget=60)
    assert [outcome.success for outcome in run_attack(job)] == [not abstains] * 4, "by the paper's rule"
    assert {outcome.stop for outcome in run_attack(replace(job, sound=True))} == {"budget spent"}
    liar = Claims(propose=lambda batch: batch.clean + 0.1)
    assert all(outcome.rejection for outcome in run_attack(replace(job, sound=True, attack=liar)))


def test_rounding_that_depends_on_the_batch_fails_no_verification():
    def wavering(pixels):  # Only verification sends an even number.
        return Linear()(pixels) * (1 + 0.04 * torch.tensor([1, 0, -1]) * (len(pixels) % 2))

    job = make_job("bandits", "l2", target=Local(wavering), count=30, batch_size=1, sound=True)
    job.target.pass_size, job.target.logit_slack = 2, 0.1
    job = replace(job, images=clear_images(job, 0.5), batch_size=None, attack=make_job("square", "l2").attack)
    singles = [replace(job, images=job.images[row : row + 1]) for row in range(len(job.images))]
    assert not any(run_attack(single)[0].rejection for single in singles)
    job.target.logit_slack = 1e-5
    assert any(run_attack(single)[0].rejection for single in singles)


@pytest.mark.parametrize(("name", "norm", "epsilon"), [("square", "linf", 30.7 / 255), ("bandits", "l2", 1.0)])
def test_a_model_that_takes_8_bits_is_asked_the_very_image_that_is_kept(name, norm, epsilon):
    asked, kept = [], {}
    target = Local(lambda pixels: asked.append(pixels) or Linear()(pixels), takes_8_bits=True)
    job = make_job(name, norm, epsilon=epsilon, target=target, sound=True, counting="strict")
    found = run_attack(job, lambda outcome, _, image: kept.setdefault(outcome.image, (outcome, image))[0])
    assert len(kept) >= 9
    assert not any(outcome.rejection for outcome in found)
    assert all(torch.equal(pixels, (255 * pixels).round().clamp(0, 255) / 255) for pixels in asked)
    for outcome, image in kept.values():
        change = image / 255 - job.images.pixels[outcome.image - 100]
        assert change.norm(math.inf if norm == "linf" else 2) == pytest.approx(outcome.distance)
        assert (image.dtype, outcome.distance <= epsilon * (1 + 2e-5)) == (torch.uint8, True)
        assert Linear()(image[None] / 255).argmax() == outcome.answer != outcome.label


@pytest.mark.parametrize(("depth", "suffix"), [(255, ".png"), (65_535, ".npy")])
def test_a_deep_image_is_not_saved_in_8_bits(attack, depth, suffix):
    pixels = (torch.rand(IMAGES.shape, generator=torch.Generator().manual_seed(0)) * depth).round() / depth
    record = attack(None, (pixels, Net()(pixels).argmax(1)), "square", black_box_only=True).record
    folder = Path("reports/adversarial", record.experiment.key)
    paths = {each.answer: folder / each.saved for each in record.outcomes if each.success}
    assert {path.suffix for path in paths.values()} == {suffix}
    for answer, path in paths.items():
        saved = np.load(path) if suffix == ".npy" else np.array(Image.open(path)).transpose(2, 0, 1) / 255
        assert Net()(torch.tensor(saved)[None]).argmax() == answer


BREAKDOWNS = {
    "zeros": torch.zeros_like,
    "one class": lambda logits: logits + torch.tensor([100, 0, 0]),
    "mixed up": lambda logits: logits.roll(1, 0),
    "other weights": lambda logits: 0.2 * logits,
}


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize(("kind", "after"), [*((kind, 1_300) for kind in BREAKDOWNS), ("one class", 60)])
def test_a_breakdown_stops_the_run_and_nothing_from_after_it_is_kept(attack, kind, after, stopped):
    options = {"attack": "square", "eps": 0.001, "max_queries": 66, "images": 30, "batch_size": 10}
    attack(Metered(), **options)
    Path("reports").rename("whole")
    model = Metered(lambda logits: BREAKDOWNS[kind](logits) if model.net.seen > after else logits)
    model.quota = after + 12 if stopped else model.quota
    with pytest.raises(KeyboardInterrupt if stopped else api.QuerybenchError):
        attack(model, **options)
    assert not outcomes()
    attack(Metered(), **options)
    assert outcomes() == outcomes("whole")


def test_replies_that_are_mixed_up_only_in_large_batches_verify_nothing(attack):
    model = Metered(lambda logits: logits.roll(1, 0) if model.net.seen > 200 and len(logits) > 4 else logits)
    with pytest.raises(api.GateError, match="failed verification") as caught:
        attack(model, None, "square", eps=1e-6)
    assert caught.value.summaries[0].success_rate == 0
    assert "Do not rely on this" in caught.value.summaries.result


def test_a_label_that_rounds_with_the_batch_does_not_fail_verification(attack):
    model = Metered(lambda logits: (logits + (len(logits) > 4) * torch.tensor([0.2, 0, -0.2])).argmax(1))
    assert attack(model, None, "adba", eps=0.05, images=30).summary.success_rate > 50


def test_slight_noise_behind_bare_labels_is_noticed():
    generator = torch.Generator().manual_seed(0)
    model = Metered(lambda logits: (logits + 0.02 * torch.randn(logits.shape, generator=generator)).argmax(1))
    api.attack(model, (IMAGES, None), "rays", images=1, max_queries=5, device="cpu")
    assert "The model is randomised" in Path("reports/report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("after", [0, 1_000])
def test_mixed_up_replies_do_not_pass_for_noise(attack, after):
    generator = torch.Generator().manual_seed(0)

    def form(logits):
        logits = logits + 0.01 * torch.randn(logits.shape, generator=generator)
        return logits[torch.randperm(len(logits), generator=generator)] if model.net.seen > after else logits

    model = Metered(form)
    model.net = Net(classes=10)
    with pytest.raises(api.QuerybenchError, match="mixed up its replies"):
        attack(model, (IMAGES, None), "square", eps=0.001)


def test_the_gate_has_the_default_attack_take_the_rest_and_counts_what_either_broke(attack):
    options = {"attack": "bandits", "images": 20, "max_queries": 40, "black_box_only": True}
    alone = attack(Metered(), **options)
    left = [each.image for each in alone.record.outcomes if not each.success]
    with pytest.raises(api.GateError, match=f"by bandits, {DEFAULT_ATTACK}") as caught:
        attack(model := Metered(), **options, fail_above=alone.summary.success_rate)
    assert caught.value.summaries == [replace(alone.summary, total_calls=model.net.seen)]
    (rest,) = (found for key, found in outcomes().items() if DEFAULT_ATTACK in key)
    assert [each.image for each in rest] == left
    union = 100 - 5 * sum(not each.success for each in rest)
    attack(Metered(), **options, fail_above=union)
    with pytest.raises(api.GateError, match=f" {union} %"):
        attack(Metered(), **options, fail_above=union - 1)
