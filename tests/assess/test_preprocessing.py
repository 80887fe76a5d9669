"""A model gets its input as it wants it, or the run stops and says how that is."""

import json
import re
from pathlib import Path

import pytest
import torch
from scipy.stats import binomtest

from querybench.benchmark.assess.checks import SHOWN_TO_ALL, clearly_better
from querybench.benchmark.loading.preprocessing import Preprocessing
from querybench.models.errors import QuerybenchError
from tests.servers import listening, reply, skip_waits
from tests.steps import chosen_for, probed
from tests.user import Net, write_images

DRAWS = torch.Generator().manual_seed(0)
NET = Net(classes=10)
NET.weight.data[:, 1] = 0  # Green alone would tell the classes in BGR too.
LABELS = torch.arange(120) % 10
IMAGES = (128 + 6 * NET.weight.detach()[LABELS] + 3 * torch.randn(120, 3, 8, 8, generator=DRAWS)).round().byte()
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
CAFFE = torch.tensor([123.68, 116.779, 103.939]).view(3, 1, 1)
IMAGENET = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}
# How to undo what each model wants, and the options for it.
WANTS = {
    "0 to 255": (lambda x: x / 255, {"input_range": "0-255"}),
    "-1 to 1": (lambda x: (x + 1) / 2, {"input_range": "-1..1"}),
    "ImageNet": (lambda x: x * STD + MEAN, IMAGENET),
    "BGR": (lambda x: x.flip(1), {"bgr": True}),
    "ImageNet in BGR": (lambda x: x.flip(1) * STD + MEAN, IMAGENET | {"bgr": True}),
    "Caffe": (
        lambda x: (x.flip(1) + CAFFE) / 255,
        {"input_range": "0-255", "mean": "123.68,116.779,103.939", "bgr": True},
    ),
    "channels last": (lambda x: x.reshape(-1, 8, 8, 3).permute(0, 3, 1, 2), {"channels_last": True}),
}


def typed(options):
    return " ".join(
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}" for name, value in options.items()
    )


@pytest.mark.parametrize("wish", WANTS)
def test_a_misfed_model_is_refused_with_the_options_that_mend_it(wish):
    undo, options = WANTS[wish]
    with pytest.raises(QuerybenchError, match=rf"with {re.escape(typed(options))}( \(BGR\))?\. Pass that"):
        chosen_for(lambda x: NET(undo(x)), (IMAGES, LABELS))
    model = probed(lambda x: NET(undo(x)), (IMAGES, LABELS), **options)
    assert len(chosen_for(model, (IMAGES, LABELS)).selection.images) == 100
    assert torch.allclose(model(IMAGES / 255), NET(IMAGES / 255), atol=1e-3)


def test_alternatives_that_tie_on_the_first_few_images_are_told_apart_on_all():
    contrast = torch.full((120, 1, 1, 1), 20.0)
    contrast[::24] = 4 / 3  # Only these faint images tell ImageNet's normalisation from pixels of -1 to 1.
    images = (128 + contrast * NET.weight.detach()[LABELS]).clamp(0, 255).round().byte()
    with pytest.raises(QuerybenchError, match="120 with --mean"):
        chosen_for(lambda x: NET(x * STD + MEAN), (images, LABELS))


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = NET.weight

    def forward(self, images):
        return (images.permute(0, 3, 1, 2) * STD + MEAN - 0.5).flatten(1) @ self.weight.flatten(1).T


def test_a_fed_module_is_compiled_has_gradients_and_is_attacked_in_raw_pixels(attack):
    fed, plain = attack(Normalised(), (IMAGES, LABELS), **IMAGENET), attack(NET, (IMAGES, LABELS))
    assert (fed.counts, fed.record.environments[0].runtime) == (plain.counts, "onnxruntime")
    pixels = (IMAGES[:1] / 255).requires_grad_()
    with torch.enable_grad():
        probed(Normalised(), (IMAGES, LABELS), **IMAGENET).answer(pixels)[0, 4].backward()
    assert torch.allclose(pixels.grad[0], NET.weight[4], atol=1e-5)


def test_the_options_are_part_of_which_model_it_is():
    same = [{"mean": "0.5"}, {"mean": torch.full((3,), 0.5)}, {"mean": "[0.5, 0.5, 0.5]"}]
    others = [{}, {"mean": 0.4}, {"bgr": True}, {"abstain": 3}]
    checksums = [probed(NET, (IMAGES, LABELS), **options).ingredient.checksum for options in same + others]
    assert (len(set(checksums[:3])), len(set(checksums))) == (1, 5)


def test_a_model_that_normalises_itself_is_not_normalised_twice():
    with pytest.raises(QuerybenchError, match="Leave out --mean"):
        chosen_for(lambda pixels: NET(((pixels - MEAN) / STD).clamp(min=0) * STD + MEAN), (IMAGES, LABELS), mean=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": "1,2"}, "one number, or three"),
        ({"mean": "nan"}, "one number, or three"),
        ({"std": 0}, "above 0"),
        ({"mean": "123,117,104"}, "--input-range 0-255"),
        ({"input_range": "0-100"}, "no input range"),
        ({"bgr": True, "size": "1x8x8"}, "grey"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(options, message):
    with pytest.raises(QuerybenchError, match=message):
        probed(NET, (IMAGES, LABELS), **options)


@pytest.mark.parametrize("text", ["-1..1", "-1-1", "[-1, 1]", "−1 to 1", "-1.0,1.0"])
def test_a_range_is_read_as_people_type_it(text):
    assert probed(NET, (IMAGES, LABELS), input_range=text).preprocessing == Preprocessing(input_range="-1..1")


def test_an_accurate_model_is_asked_nothing_more_and_a_weaker_one_little():
    def calls(labels):
        model = probed(net := Net(classes=10), (IMAGES, labels))
        before = model.counter.calls
        screened = len(chosen_for(model, (IMAGES, labels), images=20, runtime="torch").selection.predicted)
        assert model.counter.calls == net.seen
        return model.counter.calls - before - screened

    assert calls(LABELS) == 0
    assert (
        0
        < calls(LABELS.where(torch.arange(120) % 3 > 0, torch.randint(10, (120,), generator=DRAWS)))
        <= 13 * SHOWN_TO_ALL + 50
    )


def test_a_forgotten_normalisation_is_found_at_a_high_accuracy():
    labels = torch.arange(400) % 10
    contrast = torch.where(torch.arange(400) % 21 == 0, 1.0, 12.0).view(-1, 1, 1, 1)
    images = (128 + contrast * NET.weight.detach()[labels]).round().byte()

    def wants_minus_1_to_1(x):  # It leans to class 0, which decides the faint images if they have half their contrast.
        return NET((x - x.mean((1, 2, 3), keepdim=True)) / 2 + 0.5) + 0.3 * (torch.arange(10) == 0)

    assert 0.93 < (wants_minus_1_to_1(images / 255).argmax(1) == labels).double().mean() < 0.98
    with pytest.raises(QuerybenchError, match="another way"):
        chosen_for(wants_minus_1_to_1, (images, labels))


@pytest.mark.parametrize(("options", "line"), [({}, "none"), ({"std": 0.999}, "--std=0.999")])
def test_a_remark_names_the_preprocessing(options, line):
    assert chosen_for(NET, (IMAGES, LABELS), **options).remarks[1].startswith(f"Preprocessing: {line},")


def test_an_alternative_that_the_model_rejects_does_not_stop_the_run():
    rejected = []

    def checking(pixels):
        if pixels.min() < 0 or pixels.max() > 1 or pixels.shape[1] != 3:
            raise ValueError(rejected.append(pixels))
        return NET(pixels.flip(1))

    black = torch.cat([IMAGES[..., :-1], IMAGES[..., -1:].index_fill(2, torch.tensor([0]), 0)], -1)
    with pytest.raises(QuerybenchError, match="--bgr"):
        chosen_for(checking, (black, LABELS))
    assert 0 < len(rejected) <= 3


def test_a_model_that_goes_down_in_the_race_is_not_taken_for_well_fed():
    def failing(pixels):
        assert NET.seen < 40 + 120
        return NET(pixels.flip(1))

    NET.seen = 0
    with pytest.raises(QuerybenchError, match="AssertionError"):
        chosen_for(failing, (IMAGES, LABELS))


def test_a_service_that_fails_on_alternatives_still_shows_which_it_wants(monkeypatch):
    def respond(request):
        rows = torch.tensor(json.loads(request.body)["data"])
        if rows.abs().max() > 1:
            return reply("bad pixel", 500)
        return NET(rows.view(-1, 8, 8, 3).permute(0, 3, 1, 2)).tolist()

    skip_waits(monkeypatch)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with listening(respond) as service:
        with pytest.raises(QuerybenchError, match="with --channels-last"):
            chosen_for(service.url, (IMAGES, LABELS))
        assert len(chosen_for(service.url, (IMAGES, LABELS), channels_last=True).selection.images) == 100


def test_the_alternatives_answers_are_not_paid_for_again(attack):
    seen = []
    for _ in range(2):
        NET.seen = 0
        with pytest.raises(QuerybenchError, match="--bgr"):
            attack(lambda pixels: NET(pixels.flip(1)), (IMAGES, LABELS))
        seen.append(NET.seen)
    assert seen[1] <= 60 < 200 < seen[0]  # Only the probe inputs are repeated.


@pytest.mark.parametrize("count", [1, 30])
def test_one_class_for_everything_is_refused_without_labels_too(count):
    with pytest.raises(QuerybenchError, match=r"one class.*--input-range.0-255"):
        chosen_for(lambda pixels: NET(pixels / 255), (IMAGES[:count], None))


def test_two_classes_for_everything_are_refused_without_labels():
    def wants_0_to_255(x):  # Its bias favours classes 0 and 1 alike.
        return NET(x / 255 - (x / 255).mean((1, 2, 3), keepdim=True) + 0.5) - 2 * (torch.arange(10) > 1)

    with pytest.raises(QuerybenchError, match=r"only 2 classes.*--input-range.0-255"):
        chosen_for(wants_0_to_255, (IMAGES, None))


@pytest.mark.parametrize("data", [(IMAGES[:1], None), (IMAGES[::10], None), (IMAGES[::10], LABELS[::10])])
def test_images_of_one_class_are_no_fault_of_the_model(data):
    assert len(chosen_for(NET, data).selection.images) == len(data[0])


def test_a_background_class_that_the_labels_lack_is_named():
    with pytest.raises(QuerybenchError, match=r"background class\. Add 1"):
        chosen_for(lambda pixels: torch.nn.functional.pad(NET(pixels), (1, 0), value=-99), (IMAGES, LABELS))


@pytest.mark.parametrize("key", [str, int])
def test_accuracy_decides_the_order_of_the_classes_at_no_cost(key):
    names = sorted((f"c{number}" for number in range(5, 15)), key=lambda name: key(name[1:]))
    folder = write_images(Path("photos"), lambda row, label: f"{names[label]}/{row}.png", IMAGES, LABELS)
    before = (model := probed(NET, folder)).counter.calls
    chosen = chosen_for(model, folder, images=60, runtime="torch")
    assert (list(chosen.class_names), len(chosen.selection.images), model.counter.calls - before) == (names, 60, 60)


def test_an_order_that_accuracy_leaves_open_is_asked_for():
    names = ["a", "b", "c", "d", "e", "f", "g", "h", "i10", "i9"]
    with pytest.raises(QuerybenchError, match=r"in doubt.*--classes"):
        chosen_for(NET, (IMAGES[:10], names))


@pytest.mark.parametrize(("gained", "lost"), [(8, 0), (9, 0), (20, 4), (20, 6), (700, 590), (700, 620)])
def test_the_paired_test_is_the_sign_test(gained, lost):
    alternative = torch.arange(gained + lost) < gained
    exact = binomtest(gained, gained + lost, alternative="greater").pvalue
    assert clearly_better(alternative, ~alternative, 1.001 * exact)
    assert not clearly_better(alternative, ~alternative, 0.999 * exact)
