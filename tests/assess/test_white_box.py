"""The worst case: APGD on the model's own gradients, the attack that follows it, and the gates on the accuracies."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import querybench
from querybench.benchmark import cli
from querybench.benchmark.assess import white_box
from querybench.benchmark.records.store import RecordStore
from querybench.methods.apgd import Apgd
from tests.user import IMAGES, Net

PIXELS = IMAGES // 2 + 64  # No step leaves [0, 1], so the distance to a linear boundary is known.


def within_reach(model, eps, dual):
    logits = model(PIXELS / 255)
    model.seen = 0
    top, labels = logits.max(1)
    slopes = (model.weight[labels][:, None] - model.weight).flatten(2).norm(dual, dim=2)
    needed = ((top[:, None] - logits) / slopes).nan_to_num(torch.inf).amin(1)
    return labels, needed < eps


def run(model, labels, *arguments, **options):
    options = {"images": 36, "max_queries": 2, "eps": 0.015, "device": "cpu"} | options
    return querybench.attack(model, (PIXELS, labels), *arguments, **options)


def only_record():
    (record,) = RecordStore(Path("reports")).records()
    return record


@pytest.mark.parametrize(("classes", "targeted"), [(2, False), (2, True), (3, False)])
@pytest.mark.parametrize(("norm", "eps", "dual"), [("linf", 0.015, 1), ("l2", 0.17, 2)])
def test_exactly_the_images_within_reach_of_a_linear_model_are_broken(monkeypatch, norm, eps, dual, classes, targeted):
    monkeypatch.setattr(white_box, "APGD", Apgd(steps=10, targeted_runs=2))
    model = Net(classes)
    labels, reachable = within_reach(model, eps, dual)
    found = run(model, labels, norm=norm, eps=eps, targeted=targeted)
    record = only_record()
    broken = {int(each.file) for each in record.outcomes if each.image in record.white_box}
    assert broken == set(reachable.nonzero().flatten().tolist())
    assert found.robust_accuracy == found.white_box_accuracy == pytest.approx(100 - 100 * len(broken) / 36)
    assert 0 < found.robust_accuracy < found.black_box_accuracy <= found.clean_accuracy == 100
    assert found[0].total_calls == model.seen
    assert len(list(Path("reports/adversarial", record.white_box_key).glob("*label*"))) == len(broken)


def test_the_step_is_reviewed_when_the_paper_says():
    assert np.flatnonzero(Apgd().review_intervals).tolist() == [22, 41, 57, 70, 80, 87, 93, 99]


def test_halving_the_step_finds_a_narrow_region_inside_the_ball(monkeypatch):
    """Steps of the first size only ever reach the ball's corners."""
    monkeypatch.setattr(white_box, "APGD", Apgd(targeted_runs=0))
    images = torch.full((4, 1, 4, 4), 0.5) + 1e-3 * torch.arange(4).view(-1, 1, 1, 1)

    def model(pixels):
        lead = 100 * ((pixels - 0.53).abs().mean((1, 2, 3)) - 0.004)
        return torch.stack([lead, -lead], 1)

    found = querybench.attack(model, (images, [0] * 4), eps=0.1, images=4, max_queries=1, force=True, device="cpu")
    assert (found.black_box_accuracy, found.robust_accuracy) == (100, 0)


def test_a_random_model_is_broken_only_where_that_holds_on_repetition(monkeypatch):
    monkeypatch.setattr(white_box, "APGD_FOR_NOISE", Apgd(steps=10, targeted_runs=1, draws=5))
    net = Net(2)
    labels, surely = within_reach(net, 0.010, 1)
    _, possibly = within_reach(net, 0.015, 1)
    run(lambda pixels: net(pixels + 0.01 * torch.randn_like(pixels)), labels)
    record = only_record()
    attacked = {int(each.file): each.image in record.white_box for each in record.outcomes}
    assert any(attacked.values())
    assert all(surely[image] <= broken <= possibly[image] for image, broken in attacked.items())


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (torch.Tensor.detach, "no gradients"),
        (lambda logits: logits.numpy(), "no gradients"),
        (lambda logits: logits.round(decimals=2), "no gradients"),
        (lambda logits: logits.argmax(1), "labels only"),
    ],
)
def test_the_record_says_why_no_white_box_attack_ran(form, reason):
    net = Net()
    labels, _ = within_reach(net, 0, 1)
    found = run(lambda pixels: form(net(pixels)), labels)
    assert (only_record().no_white_box, found.white_box_accuracy, found[0].total_calls) == (reason, None, net.seen)
    assert found.robust_accuracy == found.black_box_accuracy


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("obstacle", [None, "no converter", "not convertible"])
def test_an_onnx_file_gets_gradients_from_a_faithful_conversion(monkeypatch, obstacle):
    net = Net()
    labels, reachable = within_reach(net, 0.015, 1)
    norm = torch.nn.BatchNorm2d(3)  # It changes nothing, but has four different tensors.
    norm.load_state_dict({"weight": 2 * torch.ones(3), "running_var": 4 * torch.ones(3)}, strict=False)
    norm.load_state_dict({"bias": 0.1 * torch.ones(3), "running_mean": 0.1 * torch.ones(3) + 1e-7}, strict=False)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "opset_version": 18}
    torch.onnx.export(torch.nn.Sequential(norm, net).eval(), (PIXELS[:2] / 255,), "net.onnx", dynamo=False, **names)
    if obstacle == "no converter":
        monkeypatch.setitem(sys.modules, "onnx2pytorch", None)
    if obstacle == "not convertible":
        monkeypatch.setattr("onnx2pytorch.ConvertModel.forward", lambda _, pixels: Net(seed=2)(pixels))
    found = run("net.onnx", labels)
    assert only_record().no_white_box == obstacle
    assert found.white_box_accuracy == (None if obstacle else pytest.approx(100 - 100 * reachable.double().mean()))


def test_a_named_attack_that_is_blinded_gives_no_robust_accuracy_on_its_own():
    net = Net()
    labels, _ = within_reach(net, 0, 1)

    def flat(pixels):
        return torch.nn.functional.one_hot(net(pixels).argmax(1), 3) * 0.7 + 0.1

    options = {"eps": 0.1, "max_queries": 200, "images": 12}
    alone = run(flat, labels, "nes", black_box_only=True, out="alone", **options)
    followed = run(flat, labels, "nes", **options)
    assert replace(followed[0], total_calls=0) == replace(alone[0], total_calls=0)
    assert followed.robust_accuracy < alone.robust_accuracy - 30


def test_the_black_box_figure_counts_what_the_default_attack_breaks_though_gradients_broke_it_first():
    net = Net()
    labels, _ = within_reach(net, 0, 1)
    options = {"eps": 0.1, "max_queries": 200, "images": 12}
    idle = {"settings": {"max_step": 1e-9, "min_step": 1e-9}}
    alone = run(net, labels, "nes", black_box_only=True, out="alone", **options, **idle)
    followed = run(net, labels, "nes", **options, **idle)
    assert followed.black_box_accuracy < alone.black_box_accuracy - 30


def test_the_gates_count_what_gradients_broke_unless_told_otherwise():
    net = Net()
    labels, reachable = within_reach(net, 0.015, 1)
    robust = 100 - 100 * float(reachable.double().mean())
    run(net, labels, min_robust_accuracy=robust - 1, min_clean_accuracy=100, fail_above=101 - robust)
    for gate in ({"min_robust_accuracy": robust + 1}, {"fail_above": 99 - robust}):
        with pytest.raises(querybench.GateError, match=r"robust accuracy is .* below|white-box APGD"):
            run(net, labels, **gate)
        assert run(net, labels, black_box_only=True, **gate).white_box_accuracy is None
    with pytest.raises(querybench.GateError, match=r"clean accuracy is 97.22 %, below the minimum of 98"):
        run(net, labels.index_fill(0, torch.tensor(0), (labels[0] + 1) % 3), min_clean_accuracy=98)
    with pytest.raises(querybench.GateError, match="no robust accuracy"):
        run(net, None, min_robust_accuracy=0)


def test_a_cap_that_stops_the_white_box_attack_leaves_the_run_unfinished():
    net = Net()
    labels, _ = within_reach(net, 0, 1)
    black_box = run(net, labels, black_box_only=True, out="alone")[0].total_calls
    whole = run(net, labels, out="whole")
    cut = run(net, labels, max_calls=black_box + 120)
    assert (cut.partial, cut.robust_accuracy, only_record().white_box_cut_short) == (True, None, True)
    assert run(net, labels, max_calls=10**5).robust_accuracy == whole.robust_accuracy


def test_several_seeds_give_one_worst_case():
    net = Net()
    labels, _ = within_reach(net, 0, 1)
    options = {"black_box_only": True, "eps": 0.03, "max_queries": 5}
    each = [run(net, labels, "square", seed=seed, out=f"seed{seed}", **options).robust_accuracy for seed in range(3)]
    assert run(net, labels, "square", seeds=range(3), **options).robust_accuracy < min(each)


def test_the_accuracies_reach_the_json_and_a_notebook(capsys):
    labels, _ = within_reach(Net(), 0, 1)
    found = run(Net(), labels, name="<b>mine</b>")
    assert "&amp;lt;b&amp;gt;mine" in found._repr_html_()
    np.savez("set.npz", images=PIXELS.numpy(), labels=labels.numpy())
    Path("model.py").write_text("from tests.user import Net\nbuild = Net()")
    command = "attack --model model.py:build --data set.npz --images 36 --max-queries 2 --eps 0.015 --device cpu --json"
    assert cli.main(command.split()) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["robust_accuracy"], row["black_box_accuracy"]) == (found.robust_accuracy, found.black_box_accuracy)
