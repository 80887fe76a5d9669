"""The guards ask again and compare. Here are the faults that they must notice, and the limits that a run must keep."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from querybench.benchmark import api
from querybench.benchmark.assess.target_classes import choose_starts
from querybench.benchmark.engine.client import cache, health
from querybench.benchmark.engine.client.health import ModelChangedError
from querybench.benchmark.engine.spec import RunSpec
from querybench.methods.registry import get_attack
from querybench.methods.targets.target import Local
from querybench.models.loading import code
from tests.assess.test_resuming import PROBING, Metered
from tests.servers import listening, reply
from tests.steps import chosen_for, probed
from tests.user import IMAGES, LABELS, Net

GREY = IMAGES // 2 + 64  # No pixel is above 0.75.
GREY_DATA = GREY, Net()(GREY / 255).argmax(1)


def masked(logits):
    return functional.pad(logits, (0, 1), value=-1e9)


class Miscompiled(torch.nn.Module):
    """A trace of it lacks what `edit` does to images that are a little brighter than the data."""

    def __init__(self, edit, form):
        super().__init__()
        self.weight, self.edit, self.form = Net().weight, edit, form

    def forward(self, pixels):
        logits = (pixels.flatten(1) - 0.5) @ self.weight.flatten(1).T
        brightest = pixels.flatten(1).amax(1, keepdim=True)
        return self.form(self.edit(logits, (brightest > 0.752) & (brightest < 0.76)))


def through_a_view(logits, is_bright):
    logits.narrow(1, 0, 1).add_(100 * is_bright.float())
    return logits


def in_python(logits, is_bright):
    return logits.where(~is_bright, -logits) if is_bright.any() else logits


def declining(logits, is_bright):
    return logits * ~is_bright if is_bright.any() else logits


@pytest.mark.parametrize(
    ("edit", "form"),
    [(through_a_view, torch.clone), (in_python, torch.clone), (in_python, masked), (declining, masked)],
)
def test_a_compiled_form_that_is_another_function_gives_way_to_the_module(attack, capsys, edit, form):
    options = {"attack": "square", "eps": 2 / 255, "max_queries": 40}
    compiled = attack(Miscompiled(edit, form), GREY_DATA, **options)
    assert "starts again in PyTorch" in capsys.readouterr().err
    assert [each.runtime for each in compiled.record.environments] == ["as given"]
    assert compiled.counts == attack(Miscompiled(edit, form), GREY_DATA, runtime="torch", **options).counts


@pytest.mark.parametrize("check", ["observe", "check_failures"])
def test_the_sample_and_the_failures_each_suffice_to_show_it(attack, capsys, monkeypatch, check):
    monkeypatch.setattr(health.SameAsGiven, check, lambda *_: None)
    monkeypatch.setattr("querybench.benchmark.engine.evaluate._check_rejections", lambda *_: None)
    attack(Miscompiled(in_python, torch.clone), GREY_DATA, attack="square", eps=2 / 255, max_queries=40)
    assert "starts again in PyTorch" in capsys.readouterr().err


@pytest.mark.parametrize(
    "remember",
    [
        lambda module: setattr(module, "count", module.count + 1),
        lambda module: module.total.add_(1),
        lambda module: module.detector.history.append(1),
    ],
)
def test_a_module_that_remembers_is_not_compiled_and_the_run_says_so(attack, capsys, remember):
    model = Miscompiled(lambda logits, _: (remember(model), logits)[1], torch.clone)
    model.count, model.detector = 0, SimpleNamespace(history=[])
    model.register_buffer("total", torch.zeros(()))
    assert attack(model, max_queries=2).record.environments[0].runtime == "as given"
    assert "changes when it is asked" in capsys.readouterr().err


def test_a_masked_class_hides_neither_noise_nor_a_batch_effect():
    assert probed(lambda x: masked(Net()(x) + 0.01 * torch.randn(len(x), 3)), (IMAGES, LABELS)).randomised
    with pytest.raises(api.QuerybenchError, match="depends on the others in its batch"):
        probed(lambda x: masked(Net()(x - x.mean(0) + 0.5)), (IMAGES, LABELS))


FORMS = {
    "logits": lambda logits: logits,
    "a masked class": masked,
    "saturated probabilities": lambda logits: (20 * logits.double()).softmax(1),
    "labels": lambda logits: logits.argmax(1),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_model_that_is_replaced_by_one_with_the_same_clear_answers_stops_the_run(attack, form):
    first, second = Net(), Net()
    second.weight.data += 0.1 * Net(seed=5).weight.data

    def model(pixels):
        return FORMS[form]((first if first.seen < 400 else second)(pixels) * 5)

    with pytest.raises(ModelChangedError):
        attack(model, None, "rays", eps=0.001)


def test_the_health_check_sees_in_logits_what_saturated_probabilities_hide():
    check = health.HealthCheck(Local(Net()))
    earlier = masked(torch.tensor([[30.0, 0, -5], [0, 25, 1]]))
    assert check.agree(earlier, earlier + 1e-3)
    assert not check.agree(earlier, earlier + torch.tensor([0, 0, 3, 0]))


@pytest.mark.parametrize(("name", "most"), [("cascade", 100), ("nes", 2 * 100)])
def test_the_search_for_starts_keeps_to_the_budget(name, most):
    def run(**options):
        net = Net(classes=4)
        with suppress(api.QuerybenchError):  # NES has nowhere to start.
            model = lambda x: net(x) - torch.tensor([0, 0, 0, 99.0])  # noqa: E731
            api.attack(model, (IMAGES[:4], None), device="cpu", target=3, force=True, max_queries=100, **options)
        return net.seen

    assert run(attack=name) <= run(attack="square") + most


def test_a_class_without_a_start_leaves_the_other_images_theirs():
    model = probed(lambda x: functional.pad(Net()(x), (0, 1), value=-99), (IMAGES, LABELS))
    chosen = chosen_for(model, (IMAGES, LABELS), images=6)
    images, wanted = chosen.selection.images, torch.tensor([3, 3, 0, 1, 2, 0])
    spec = RunSpec(max_queries=100)
    starts = choose_starts(model, model, chosen.candidates, images, spec, get_attack("cascade")(), wanted).pixels
    assert torch.equal(starts[:2], images.pixels[:2] / 255)
    assert torch.equal(model(starts[2:]).argmax(1), wanted[2:])


def test_the_cache_of_answers_has_a_limit(attack, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 200)
    with pytest.raises(KeyboardInterrupt):
        attack(Metered(quota=800), eps=0.001)
    assert max(path.stat().st_size for path in Path("reports").rglob("answers")) < 1_000


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("?sig=A&se=2030", "?sig=B&se=2031", True),
        ("?model=a&api_key=A", "?model=a&api_key=B", True),
        ("?defence=on", "?defence=off", False),
    ],
)
def test_a_renewed_key_goes_on_with_the_run_and_another_parameter_does_not(attack, monkeypatch, first, second, is_same):
    seen = []

    def respond(request):
        if request.path.endswith(first) and sum(seen) > 600:
            return reply("", 403)
        seen.append(len(rows := json.loads(request.body)["data"]))
        return Net()(torch.tensor(rows)).tolist()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with listening(respond) as service:
        with pytest.raises(api.QuerybenchError, match="403"):
            attack(f"{service.url}/score{first}", eps=0.001, max_calls=1_000)
        attack(f"{service.url}/score{second}", eps=0.001, max_calls=1_000)
    assert (sum(seen) <= 1_000) == is_same


def test_a_stopped_run_goes_on_after_labels_are_mended(attack):
    wrong = LABELS.clone()
    wrong[:3] = (wrong[:3] + 1) % 3
    options = {"attack": "square,signhunter", "images": 36, "eps": 0.001, "max_queries": 30}
    assert attack(Metered(), (IMAGES, wrong), max_calls=2_400, **options).summaries.partial
    assert attack(Metered(), (IMAGES, LABELS), **options).summary.images == 36


def test_a_model_that_runs_out_of_memory_before_the_attack_gets_smaller_batches(attack):
    def greedy(pixels):
        return Net()(pixels) + (torch.empty(2**60)[0] if len(pixels) > 8 else 0)

    assert attack(greedy).counts == attack().counts


def test_a_full_disk_is_told_as_such(attack, monkeypatch):
    def failing(*_):
        raise RuntimeError("unexpected pos 64 vs 0")

    monkeypatch.setattr(torch, "save", failing)
    with pytest.raises(OSError, match="Could not write"):
        attack()


def test_a_run_that_was_left_under_the_checksum_of_the_entry_file_alone_goes_on(attack, monkeypatch):
    Path("own_counted.py").write_text("from tests.assess.test_guards import STOPPED\ndef build(): return STOPPED")
    monkeypatch.setitem(vars(sys.modules["tests.assess.test_guards"]), "STOPPED", model := Metered(quota=1_000))
    with monkeypatch.context() as patch:
        patch.setattr(code, "_files_imported_by", lambda *_: [])
        with pytest.raises(KeyboardInterrupt):
            attack("own_counted.py:build", eps=0.001)
    model.quota = 10**9
    resumed = attack("own_counted.py:build", eps=0.001).summary.total_calls
    assert resumed == model.net.seen <= attack(Metered(), eps=0.001).summary.total_calls + PROBING


def test_a_model_that_takes_generators_gets_one_for_each_image(attack):
    def model(pixels, generators):
        return Net()(pixels) + 0.01 * torch.stack([torch.randn(3, generator=each) for each in generators])

    model.randomised = True
    together = attack(model, None, "square")
    assert together.summary.success_rate > 0
    assert attack(model, None, "square", batch_size=5).counts == together.counts


@pytest.mark.filterwarnings("ignore")
def test_a_function_is_a_surrogate_and_a_file_without_gradients_is_refused_as_one(attack):
    as_module = attack(None, None, "pgd", surrogate=Net(seed=2))
    assert attack(None, None, "pgd", surrogate=lambda pixels: Net(seed=2)(pixels)).counts == as_module.counts
    torch.onnx.export(Net(), torch.zeros(2, 3, 8, 8), "net.onnx", dynamo=False)
    with pytest.raises(api.QuerybenchError, match=r"net\.onnx has no gradients"):
        attack(None, None, "pgd", surrogate="net.onnx")
    assert attack(None, None, "simulator_frozen", networks={"simulator": "net.onnx"}).summary.success_rate > 0


def test_a_users_function_is_called_at_most_ten_frames_below_attack():
    depths = set()

    def model(pixels):
        frame, depth = sys._getframe(), 0
        while frame.f_code is not api.attack.__code__:
            frame, depth = frame.f_back, depth + 1
        depths.add(depth)
        return Net()(pixels)

    api.attack(model, (IMAGES, LABELS), eps=0.01, images=36, max_queries=100, device="cpu")
    api.attack(model, (IMAGES, LABELS), "nes", eps=0.01, images=36, max_queries=100, device="cpu", out="followed")
    assert max(depths) <= 10
