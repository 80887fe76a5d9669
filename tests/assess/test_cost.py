"""What a run may cost is known before it spends, and a cap holds."""

import itertools
import json
import re
from pathlib import Path

import pytest
import torch

from querybench.benchmark import api, cli
from querybench.benchmark.assess import attack as attacking
from querybench.benchmark.engine.spec import RunSpec
from tests.assess.test_command import command  # noqa: F401 (a fixture)
from tests.assess.test_resuming import PROBING, Metered, noisy, outcomes
from tests.servers import listening, reply
from tests.user import IMAGES, LABELS, Net


@pytest.mark.parametrize(
    "options",
    [
        {"attack": "square,bandits", "eps": 0.001},
        {"attack": "bandits", "eps": 0.001, "counting": "paper"},
        {"attack": "nes", "targeted": True, "fail_above": 100},
        {"attack": "dast", "train": 3},
        {"attack": "dast,replay", "train": 3},
    ],
)
def test_a_dry_run_asks_only_the_probe_inputs_and_bounds_the_calls(attack, options):
    options = {"images": 12, "max_queries": 110, "device": "cpu"} | options
    cost = api.attack(model := Metered(), (IMAGES, LABELS), **options, dry_run=True).cost
    assert (model.net.seen, Path("reports").exists()) == (cost.calls_made, False)
    assert cost.calls_made <= 60 < cost.likely_calls < cost.most_calls
    assert cost.likely_seconds == pytest.approx(cost.seconds * cost.likely_calls / cost.most_calls)
    attack(model := Metered(), **options)
    assert model.net.seen <= cost.most_calls


def test_a_dry_run_counts_the_extraction_that_this_model_gets_and_says_that_its_time_comes_on_top():
    cost = api.attack(Metered(), (IMAGES, LABELS), "replay", train=100, device="cpu", dry_run=True).cost
    assert cost.parts["training"] == 2_000
    assert "time on top" in str(cost)


def unpictured(outcome):
    return outcome.model_copy(update={"picture": None})


@pytest.mark.parametrize("name", ["square,signhunter", "nes"])
def test_a_cap_holds_and_a_higher_one_goes_on_to_the_same_outcomes(attack, name):
    options = {"attack": name, "eps": 0.02, "max_queries": 110}
    attack(whole := Metered(), **options)
    Path("reports").rename("whole")
    model, caps = Metered(), [int(share * whole.net.seen) for share in (0.2, 0.5, 0.8)]
    for cap in caps:
        summaries = attack(model, **options, max_calls=cap).summaries
        assert (summaries.partial, len(summaries)) == (True, len(name.split(",")))
        assert sum(summary.total_calls for summary in summaries) == model.net.seen <= cap
        for key, found in outcomes().items():
            # Which successes are pictured depends on the others.
            pairs = zip(map(unpictured, found), map(unpictured, outcomes("whole")[key]), strict=True)
            assert all(ours == its or (ours.stop == "cap reached" and ours.calls <= its.calls) for ours, its in pairs)
    assert not attack(model, **options, max_calls=10**6).summaries.partial
    assert outcomes() == outcomes("whole")
    assert model.net.seen <= whole.net.seen + len(caps) * (PROBING + 4)
    assert not list(Path("reports/records/unfinished").iterdir())


@pytest.mark.parametrize("form", [lambda logits: logits, noisy(0.01, seed=0)], ids=["steady", "randomised"])
def test_any_cap_holds_and_leaves_room_to_verify_the_claims(attack, form):
    successes = 0
    for cap in (1, 45, 230, 290, 350):
        try:
            summary = attack(model := Metered(form), None, "square", max_calls=cap, out="reports").summary
            successes += summary.success_rate
        except api.QuerybenchError as error:
            needed = re.search(r"--max-calls.*about \d+ calls and at most \d", str(error))
            assert (cap < 50, bool(needed)) == (True, True)
        assert model.net.seen <= cap
        Path("reports").rename(f"capped{cap}")
    assert successes


def test_each_function_of_a_comparison_has_the_whole_cap():
    old, new = Metered(), Metered(lambda logits: 2 * logits)
    api.compare(old, new, (IMAGES, LABELS), "square", eps=0.001, images=12, max_calls=400, device="cpu")
    assert 350 < old.net.seen == new.net.seen <= 400


def test_a_capped_run_is_labelled_and_never_passes(command):  # noqa: F811
    status, printed, errors = command("--eps=0.001", "--max-calls=400")
    assert (status, "unfinished" in printed, "(partial)" in printed, "higher cap" in errors) == (4, True, True, True)
    assert json.loads(Path("reports/assessment.json").read_text())["robust_accuracy"] is None
    assert command("--eps=0.001", "--max-calls=600", "--fail-above=100")[0] == 3
    status, printed, _ = command("--eps=0.001", "--fail-above=100")
    assert (status, printed.startswith("The robust accuracy"), max(map(len, printed.splitlines())) <= 80) == (0, 1, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    {"images": True, "out": None, "rate": 0, "targeted": 7, "seed": "1", "fail_above": "5", "max_call": 5}.items(),
)
def test_an_option_of_the_wrong_kind_is_named(name, value):
    with pytest.raises(api.QuerybenchError, match=name):
        RunSpec.of("attack", {name: value})


def test_negative_values_parse_and_a_closed_pipe_is_no_success(monkeypatch):
    def closed(*_, **keywords):
        given.update(keywords)
        raise BrokenPipeError

    given = {}
    monkeypatch.setattr(attacking, "attack", closed)
    values = ["--input-range", "-1..1", "--abstain", "-1", "--mean", "-.5,0,-1"]
    assert cli.main(["attack", "--model=m", "--data=d", *values]) == 141
    assert (given["input_range"], given["abstain"], given["mean"]) == ("-1..1", "-1", "-.5,0,-1")


@pytest.fixture
def service(monkeypatch):
    """Counts the images in each request. It turns away the requests whose numbers are in `refused`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    numbers = itertools.count()

    def respond(request):
        if next(numbers) in server.refused:
            return reply("", 401)
        pixels = torch.tensor(json.loads(request.body)["data"])
        server.sizes.append(len(pixels))
        return Net()(pixels).softmax(1).tolist()

    with listening(respond) as server:
        server.sizes, server.refused = [], ()
        yield server


def test_a_costly_run_on_a_service_needs_consent_or_a_cap(attack, service):
    with pytest.raises(api.QuerybenchError, match=r"--yes.*--max-calls"):
        attack(service.url, None, "square", max_queries=10_000)
    assert not service.requests
    assert attack(service.url, None, "square", max_queries=10_000, images=10, eps=0.2, yes=True).summary.success_rate
    service.sizes.clear()
    result = attack(service.url, None, "square", max_queries=10_000, eps=0.001, max_calls=500, batch_size=5)
    assert 400 < sum(service.sizes) == result.summary.total_calls <= 500
    assert (max(service.sizes), result.record.environments[0].batch_size > 12) == (5, True)
    assert len({outcome.calls for outcome in result.record.outcomes}) == 1, "all images were under attack at once"


def test_the_answers_that_arrived_in_a_broken_pass_are_not_paid_for_again(attack, service):
    options = {"attack": "nes", "eps": 0.001, "max_queries": 60, "batch_size": 10}
    service.refused = {40}
    with pytest.raises(api.QuerybenchError, match="401"):
        attack(service.url, **options)
    resumed = attack(service.url, **options).summary.total_calls
    assert resumed == sum(service.sizes) <= attack(service.url, **options).summary.total_calls + PROBING
