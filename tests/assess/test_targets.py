"""Which class a targeted attack aims at."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional

from querybench.models.errors import QuerybenchError
from tests.steps import chosen_for
from tests.user import IMAGES, LABELS, Net, write_images

NAMES = ["ant, emmet", "bee", "cat"]


@pytest.mark.parametrize("labels", [LABELS, None])
@pytest.mark.parametrize("target", [0, "0", "ant, emmet", "Ant"])
def test_one_class_is_named_and_its_own_images_are_left_alone(target, labels):
    chosen = chosen_for(Net(), (IMAGES, labels), target=target, classes=NAMES)
    assert chosen.wanted.tolist() == [0] * int((LABELS != 0).sum())
    assert 0 not in chosen.selection.images.labels


def test_a_column_counts_as_the_labels_do():
    write_images(Path("set"), lambda row, _: f"{row}.png")
    lines = [f"{row}.png,{label + 1},{row % 3 + 1}" for row, label in enumerate(LABELS.tolist())]
    Path("set/labels.csv").write_text("\n".join(["file,label,TargetClass", *lines]))
    chosen = chosen_for(Net(), "set", target="TargetClass")
    rows = [int(Path(chosen.candidates.name(image)).stem) for image in chosen.selection.images.ids.tolist()]
    assert sorted(rows) == [row for row in range(36) if row % 3 != LABELS[row]]
    assert chosen.wanted.tolist() == [row % 3 for row in rows]


def with_background(pixels):
    return functional.pad(Net()(pixels), (1, 0), value=-99)


def test_default_and_random_targets_are_other_classes_that_the_model_can_give():
    def aims(**options):
        chosen = chosen_for(with_background, (IMAGES, LABELS + 1), **options)
        return list(zip(chosen.selection.images.labels.tolist(), chosen.wanted.tolist(), strict=True))

    assert set(aims(targeted=True)) == {(1, 2), (2, 3), (3, 1)}
    assert set(aims(target="random")) == {(1, 2), (1, 3), (2, 1), (2, 3), (3, 1), (3, 2)}
    assert aims(target="random", seed=1) != aims(target="random")
    assert aims(target="random", images=9) == aims(target="random")[:9]


@pytest.mark.parametrize(
    ("target", "message"), [(4, "from 0 to 3"), ("bea", "Did you mean 'bee'"), ("background", "never gives")]
)
def test_a_target_that_cannot_be_reached_is_refused(target, message):
    with pytest.raises(QuerybenchError, match=message):
        chosen_for(with_background, (IMAGES, LABELS + 1), target=target, classes=["background", *NAMES])


def test_the_record_has_the_chosen_target(attack):
    outcomes = attack(target=2).record.outcomes
    assert {outcome.wanted for outcome in outcomes} == {2}
    assert any(outcome.success for outcome in outcomes)


def test_a_background_class_needs_no_name_to_be_refused():
    with pytest.raises(QuerybenchError, match="never gives"):
        chosen_for(with_background, (IMAGES, LABELS + 1), target=0)


def test_no_image_is_aimed_at_the_padding_of_a_head():
    chosen = chosen_for(lambda x: torch.cat([z := Net()(x), z[:, :2] - 99], 1), (IMAGES, LABELS), target="random")
    assert set(chosen.wanted.tolist()) == {0, 1, 2}
