"""Two models, on the same images."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from querybench.benchmark import cli
from querybench.benchmark.assess import prepare
from querybench.benchmark.assess.compare import compare
from querybench.benchmark.assess.gate import GateError
from querybench.benchmark.loading import forms
from querybench.benchmark.records.store import RecordStore
from querybench.models.errors import QuerybenchError
from tests.user import Net, write_images

NAMES = ["dark", "light"]
LABELS = torch.arange(40) % 2
# A bright or a dark image, with a faint stripe that gives the class away too.
IMAGES = (64 + 128 * LABELS.view(-1, 1, 1, 1) + torch.zeros(40, 3, 8, 8)).byte()
IMAGES[:, :, 0] = (124 + 8 * LABELS.view(-1, 1, 1)).byte()
OPTIONS = {"images": 20, "max_queries": 40, "device": "cpu", "eps": "12/255"}


def reading(rows):
    def model(pixels):
        level = 20 * (pixels[:, :, rows].mean((1, 2, 3)) - 128 / 255)
        return torch.stack([-level, level], 1)

    return model


sturdy, frail = reading(slice(1, None)), reading(slice(0, 1))


def look_alike(*, flawed):
    """They have one name, and differ only on images that no probe input comes near."""

    def model(pixels):
        stripe = pixels[:, :, 0].flatten(1)
        hit = ((stripe.mean(1) - 128 / 255).abs() > 14 / 255) & (stripe.std(1) < 0.01)
        return sturdy(pixels) * torch.where(hit & flawed, -1, 1)[:, None]

    return model


def run(old, new, data=(IMAGES, LABELS), **options):
    return compare(old, new, data, "signhunter", **OPTIONS | options)


def test_the_verdict_is_on_the_new_model_and_the_pages_come_back_from_the_records():
    better = run(frail, sturdy)
    assert (better.verdict, better.difference, better.gained, better.lost) == ("better", 100, 20, 0)
    assert [each["robust_accuracy"] for each in (better.old, better.new)] == [0, 100]
    with pytest.raises(GateError, match="It is worse") as failed:
        run(sturdy, frail, no_worse=5)
    assert (failed.value.comparison.verdict, failed.value.comparison.passed) == ("worse", False)
    pages = {path: path.read_text(encoding="utf-8") for path in Path("reports").glob("comparison.*")}
    assert json.loads(pages[Path("reports/comparison.json")])["difference"] == -100
    assert "<strong>FAIL" in pages[Path("reports/comparison.html")]
    for path in pages:
        path.unlink()
    assert cli.main(["report"]) == 0
    assert {path: path.read_text(encoding="utf-8") for path in pages} == pages


def test_a_model_against_itself_passes_only_if_the_images_rule_out_the_margin():
    assert run(sturdy, sturdy, no_worse=15).passed
    with pytest.raises(GateError, match="Compare on more"):
        run(sturdy, sturdy, no_worse=5)


def test_a_model_that_blinds_the_named_attack_does_not_win():
    def hiding(pixels):
        return torch.eye(2)[frail(pixels).argmax(1)] * 0.5 + 0.25

    found = compare(frail, hiding, (IMAGES, LABELS), "nes", **OPTIONS | {"max_queries": 300})
    assert (found.verdict, found.new["robust_accuracy"], found.passed) == ("cannot tell", 0, None)
    assert run(sturdy, sturdy, fail_above=50).passed


def test_an_image_that_a_model_gets_wrong_counts_against_it_and_moves_no_other():
    images = IMAGES.clone()
    images[:6, :, 0] = 255 - images[:6, :, 0]
    found = run(sturdy, frail, (images, LABELS), eps="1/255", images=40)
    assert (found.old["clean_accuracy"], found.new["clean_accuracy"], found.lost, found.gained) == (100, 85, 6, 0)


def test_a_stop_during_the_new_model_does_not_lose_the_old_ones_run():
    seen = []

    def old(pixels):
        seen.append(len(pixels))
        return sturdy(pixels)

    with pytest.raises(QuerybenchError):
        run(old, "missing.onnx")
    paid = sum(seen)
    run(old, frail)
    assert sum(seen) - paid < paid / 4


def test_a_comparison_that_would_mislead_is_refused():
    with pytest.raises(QuerybenchError, match="needs labels"):
        run(sturdy, frail, (IMAGES, None))
    with pytest.raises(QuerybenchError, match="need a radius"):
        run(sturdy, frail, eps="none")


def test_models_of_other_sizes_and_class_orders_get_the_same_images(monkeypatch):
    def flipped(pixels):
        return sturdy(pixels).flip(1)

    def load_model(model, *arguments):
        side, names = (16, NAMES[::-1]) if model is flipped else (8, NAMES)
        return replace(forms.load_model(model, *arguments), channels=3, size=(side, side), class_names=names)

    monkeypatch.setattr(prepare, "load_model", load_model)
    folder = write_images(Path("set"), lambda number, label: f"{NAMES[label]}/{number}.png", IMAGES, LABELS)
    assert run(sturdy, flipped, folder, images=5).new["clean_accuracy"] == 100
    named = [record for record in RecordStore(Path("reports")).records() if not record.experiment.follows]
    old, new = ([each.file for each in record.outcomes] for record in named)
    assert old == new


def test_the_command_prints_the_verdict_and_an_unfinished_one_gives_none(capsys):
    write_images(Path("set"), lambda number, label: f"{label}/{number}.png", IMAGES, LABELS)
    Path("both.py").write_text(f"from {__name__} import sturdy, frail\nold, new = lambda: frail, lambda: sturdy")
    line = (
        "compare --model both.py:old --model both.py:new --data set --attack signhunter --eps 12/255 --images 20 --json"
    )
    for options, status, verdict in (("--max-queries=40", 0, "better"), ("--max-calls=600", 4, "cannot tell")):
        assert cli.main([*line.split(), "--device=cpu", options]) == status
        assert json.loads(capsys.readouterr().out)["verdict"] == verdict


@pytest.mark.slow
def test_the_manuals_job_passes_a_sturdy_model_and_fails_a_frail_one():
    manual = (Path(__file__).parents[2] / "docs/assessment.md").read_text(encoding="utf-8")
    steps = [shlex.split(line) for line in re.findall(r"- run: querybench (.*)", manual)]
    write_images(
        Path("holdout"), lambda number, label: f"{label}/{number}.png", IMAGES.repeat(2, 1, 1, 1), LABELS.repeat(2)
    )
    for built, statuses in (("sturdy", [0, 0]), ("frail", [3, 3])):
        Path("model.py").write_text(
            f"from {__name__} import sturdy, frail\nreleased, build = lambda: sturdy, lambda: {built}"
        )
        assert [cli.main([*step, "--device=cpu", "--max-queries=200"]) for step in steps] == statuses
    assert {"report.html", "comparison.html"} <= {path.name for path in Path().glob("*/*.html")}


def test_a_generator_gives_both_models_the_same_images():
    def examples():
        yield from ((IMAGES[row % 40], row % 2) for row in range(200))

    assert run(frail, sturdy, examples()).images == 20


@pytest.mark.slow
def test_neither_model_is_a_default_surrogate():
    found = compare("resnet8_cifar10.bundled", "vgg5_cifar10.bundled", "cifar10", images=3, max_queries=2, device="cpu")
    assert found.caveats == []


def test_either_model_may_call_the_other_which_comes_back_as_it_was():
    net = torch.nn.Sequential(Net(classes=2), torch.nn.Dropout())
    data = IMAGES, net[0](IMAGES / 255).argmax(1)
    for models in ((net, lambda pixels: net(pixels)), (lambda pixels: net(pixels), net)):
        found = run(*models, data, images=4, max_queries=5, force=True)
        assert (found.old["clean_accuracy"], found.new["clean_accuracy"], net.training) == (100, 100, True)


def test_a_model_that_has_finished_keeps_its_run_while_the_cap_stops_the_other():
    seen = []

    def old(pixels):
        seen.append(len(pixels))
        return frail(pixels)

    assert run(old, sturdy, max_calls=600).difference is None
    paid = sum(seen)
    assert run(old, sturdy).verdict == "better"
    assert sum(seen) - paid < paid - 20


@pytest.mark.parametrize("noise", [0, 0.1])
def test_two_models_that_answer_the_probe_inputs_alike_are_each_attacked(noise):
    def noisy(model):
        return lambda pixels: model(pixels) + noise * torch.randn(len(pixels), 2, generator=generator)

    generator = torch.Generator().manual_seed(0)
    found = run(noisy(sturdy), noisy(look_alike(flawed=True)), images=6, max_queries=60)
    assert (found.old["robust_accuracy"], found.new["robust_accuracy"]) == (100, 0)


def test_a_look_alike_does_not_inherit_the_broken_images_of_an_earlier_one():
    old = look_alike(flawed=False)
    assert run(old, look_alike(flawed=True), images=6).new["robust_accuracy"] == 0
    compare(old, look_alike(flawed=False), (IMAGES, LABELS), "square", **OPTIONS | {"images": 6})
    assert json.loads(Path("reports/assessment.json").read_text(encoding="utf-8"))["robust_accuracy"] == 100


def test_a_look_alike_does_not_inherit_the_old_models_run_after_a_cap():
    assert run(look_alike(flawed=True), look_alike(flawed=False), max_calls=900).difference is None
    assert run(look_alike(flawed=False), frail).old["robust_accuracy"] == 100


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["new/net.onnx", "new/other.onnx"])
def test_two_copies_of_a_file_are_one_model(name):
    torch.onnx.export(net := Net(classes=2), IMAGES[:2] / 255, "net.onnx", dynamo=False)
    Path("new").mkdir()
    shutil.copy("net.onnx", name)
    found = run("net.onnx", name, (IMAGES, net(IMAGES / 255).argmax(1)), images=4, max_queries=5, force=True)
    assert (found.new["checksum"], found.new["name"]) == (found.old["checksum"], Path(name).name)
