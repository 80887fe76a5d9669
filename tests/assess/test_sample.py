"""The images that stand for all of a user's data."""

import numpy as np
import pytest
import torch
from torch.utils import data

from querybench.benchmark.analysis.estimates import success_rate
from querybench.benchmark.assess.compare import compare
from querybench.benchmark.assess.evaluation_set import choose_images
from querybench.benchmark.engine.client import Client
from querybench.benchmark.engine.spec import RunSpec
from querybench.models.data.sources import open_data
from querybench.models.datasets import DATASETS
from querybench.models.datasets.samples import bundled_sample
from querybench.models.errors import QuerybenchError
from tests.steps import CPU, chosen_for, probed
from tests.user import IMAGES, LABELS, Net

NAMES = ["sound", "scratch", "dent"]
SORTED = torch.tensor([0] * 900 + [1] * 70 + [2] * 30)
PIXELS = IMAGES[[LABELS.tolist().index(label) for label in range(3)]][SORTED]


class Unlisted(data.Dataset):
    def __len__(self):
        return len(SORTED)

    def __getitem__(self, position):
        return PIXELS[position], SORTED[position]


def narrowed(dataset, **options):
    model = probed(Net(), dataset, classes=options.get("classes"))
    return choose_images(model, Client(model, 3, CPU), open_data(dataset, 100), RunSpec.of("attack", options))


def names_in(chosen):
    return [int(chosen.candidates.name(image)) for image in chosen.fixed_set.labels]


@pytest.mark.slow
def test_the_interval_covers_the_true_figure_of_sorted_and_imbalanced_data():
    draws = np.random.default_rng(0)
    model = probed(Net(), (IMAGES, LABELS))
    examples = PIXELS[[0, 900, 999]]
    covered = 0
    for _ in range(200):
        labels = np.sort(draws.choice(3, draws.integers(500, 3_000), p=draws.permutation([0.9, 0.07, 0.03])))
        is_robust = draws.random(len(labels)) < draws.random(3)[labels]
        sample = names_in(chosen_for(model, (examples[labels], labels)))
        low, high = success_rate(int(is_robust[sample].sum()), len(sample)).interval
        covered += low <= 100 * is_robust.mean() <= high
    assert covered >= 0.93 * 200


@pytest.mark.parametrize(
    "source",
    [
        Unlisted,
        lambda: data.DataLoader(data.TensorDataset(PIXELS, SORTED), 7, shuffle=True),
        lambda: zip(PIXELS, SORTED, strict=True),
    ],
)
def test_each_form_of_data_and_each_seed_gives_the_same_sample(source):
    model = probed(Net(), (PIXELS, SORTED))
    expected = names_in(chosen_for(model, (PIXELS, SORTED)))
    assert names_in(chosen_for(model, source(), seed=3)) == expected
    assert 80 <= sum(name < 900 for name in expected) < 100


def test_the_sample_does_not_depend_on_how_a_model_numbers_the_classes():
    labelled = PIXELS, np.array(NAMES)[SORTED]
    forwards = chosen_for(Net(), labelled, classes=NAMES)
    backwards = chosen_for(lambda x: Net()(x).flip(1), labelled, classes=NAMES[::-1])
    assert names_in(forwards) == names_in(backwards)


def test_a_rare_class_settles_the_order_of_the_classes_that_it_is_in():
    labelled = PIXELS, np.array(["a", "b9", "b10"])[SORTED]
    assert list(narrowed(labelled, images=5, source="b10").fixed_set.labels.values()) == [2] * 5


def test_images_of_the_wanted_class_are_not_in_the_fixed_set():
    fixed = chosen_for(Net(), (PIXELS, SORTED), target=0, images=40).fixed_set
    assert (fixed.images, len(fixed.right), set(fixed.labels.values())) == (40, 40, {1, 2})
    assert chosen_for(Net(), (PIXELS, None), target=0, images=200).fixed_set.images == 100


@pytest.mark.parametrize("source", [2, "Dent"])
def test_a_source_narrows_the_fixed_set_and_the_attacked_images(attack, source):
    record = attack(None, (PIXELS, SORTED), source=source, target="sound", classes=NAMES, images=6).record
    assert (record.fixed_set.source, record.class_names[2]) == ("dent", "dent")
    assert record.fixed_set.labels == {outcome.image: 2 for outcome in record.outcomes}
    assert [int(outcome.file) >= 970 for outcome in record.outcomes] == [True] * 6


def test_a_weak_source_class_is_no_sign_of_a_wrong_input():
    pixels = PIXELS.clone()
    pixels[975:] = PIXELS[0]
    fixed = narrowed((pixels, SORTED), source=2).fixed_set
    assert (fixed.images, len(fixed.right)) == (30, 5)


def test_twelve_bit_scans_need_a_radius_of_their_own():
    def model(pixels):
        return Net()(pixels * 65_535 / 4_080)

    scans = 16 * IMAGES.numpy().astype(np.uint16), LABELS
    with pytest.raises(QuerybenchError, match=r"12-bit.*8/4080"):
        chosen_for(model, scans)
    assert "12-bit" in chosen_for(model, scans, eps="8/4080").remarks[-1]
    assert "-bit" not in chosen_for(lambda x: Net()(17 * x), (IMAGES // 17, LABELS), force=True).remarks[-1]


def test_the_default_number_of_digits_is_not_taken_from_the_bundled_training_images(monkeypatch):
    mnist = DATASETS["mnist"]
    asked = []
    monkeypatch.setattr(type(mnist), "load", lambda _, split: asked.append(split) or bundled_sample(mnist))
    assert open_data("mnist", 20).is_bundled_sample
    assert (open_data("mnist", 100).is_bundled_sample, asked) == (False, ["test"])


def test_more_of_a_stream_is_kept_for_a_rare_class():
    dataset = open_data(zip(PIXELS, SORTED, strict=True), 20, some_classes=True)
    assert len(narrowed(dataset, source=2, images=20).selection.images) == 20


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (SORTED, {"source": "dint"}, "Did you mean 'dent'"),
        (SORTED, {"source": 7}, "one of sound, scratch, dent"),
        (SORTED, {"source": 1, "target": 1}, "another --source"),
        (None, {"source": 1}, "needs labels"),
    ],
)
def test_a_source_that_leaves_no_image_is_refused(labels, options, message):
    with pytest.raises(QuerybenchError, match=message):
        narrowed((PIXELS, labels), classes=NAMES, **options)


@pytest.mark.slow
def test_a_comparison_is_refused_if_a_class_number_means_other_images_to_each_model():
    labelled = IMAGES, np.array(["a", "b9", "b10"])[LABELS]
    options = {"images": 3, "max_queries": 5, "device": "cpu", "runtime": "torch", "black_box_only": True}

    def swapped(pixels):
        return Net()(pixels)[:, [0, 2, 1]]

    assert compare(Net(), swapped, labelled, source="b9", **options).images == 3
    with pytest.raises(QuerybenchError, match="different images"):
        compare(Net(), swapped, labelled, source=1, **options)
