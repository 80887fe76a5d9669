"""What a model returns is read as what it is, or refused by name."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from querybench.models.errors import QuerybenchError
from tests.steps import chosen_for, probed
from tests.user import IMAGES, Net

NET, NAMES = Net(classes=10), [f"class {letter}" for letter in "abcdefghij"]
PIXELS, UNLABELLED = IMAGES / 255, (IMAGES, None)
with torch.no_grad():
    LABELS = NET(PIXELS).argmax(1)


def top_three(logits):
    best = logits.softmax(1).topk(3)
    return torch.zeros_like(logits).scatter(1, best.indices, best.values)


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        (lambda z: z.softmax(1).round(decimals=1), "probabilities"),
        (lambda z: (z / 4).softmax(1).round(decimals=2), "probabilities"),
        (lambda z: (256 * z.softmax(1)).floor().clamp(max=255) / 256, "probabilities"),
        (lambda z: (255 * z.softmax(1)).round().byte(), "logits"),
        (lambda z: 0.95 * z.softmax(1), "probabilities"),
        (lambda z: top_three(z / 8), "probabilities"),
        (lambda z: (1e6 * z).softmax(1), "labels"),
        (lambda z: (0.9 * torch.rand_like(z)).maximum(torch.eye(10)[z.argmax(1)]), "logits"),
        (lambda z: (z, z.softmax(1).round(decimals=1)), "logits"),
        (lambda z: {"aux": -z, "out": z}, "logits"),
        (lambda z: {"early": -z, "logits": z}, "logits"),
        (lambda z: (np.array(NAMES)[z.argmax(1).numpy()], z), "logits"),
        (lambda z: [NAMES[label] for label in z.argmax(1)], "labels"),
        (lambda z: np.array(NAMES, dtype=bytes)[z.argmax(1).numpy()], "labels"),
    ],
)
def test_rough_scores_and_names_keep_the_top_class(form, kind):
    model = probed(lambda pixels: form(NET(pixels)), UNLABELLED, classes=NAMES if kind == "labels" else None)
    logits = model(PIXELS)
    assert model.output.kind == kind
    assert torch.equal(logits[range(len(logits)), LABELS], logits.amax(1))
    assert (logits.amax(1) > logits.amin(1)).all()


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda z: z.topk(5), "top few"),
        (lambda z: z.softmax(1).max(1), "top few"),
        (lambda z: dict(zip(("scores", "classes"), z.topk(2), strict=True)), "top few"),
        (lambda z: z.topk(5).values, "top few"),
        (lambda z: z.topk(5).indices, "top few"),
        (lambda z: [[{"label": "cat", "score": 0.9}]] * len(z), "top few"),
        (lambda z: torch.cat([z.topk(3).indices, z.softmax(1).topk(3).values], 1), "top few"),
        (lambda z: torch.stack([z.argmax(1), z.softmax(1).amax(1)], 1), "top few"),
        (lambda z: functional.normalize(z), "embedding"),
        (lambda z: z.repeat(1, 7)[:, :64], "embedding"),
        (lambda z: {"output": z + 3 * z.roll(1, 1), "final": z}, "two outputs"),
        (lambda z: z.relu().repeat(1, 52)[:, :512], "embedding"),
        (lambda z: z.sigmoid(), "multi-label"),
        (lambda z: (z > 0).float(), "multi-label"),
        (lambda z: (z - 9).sigmoid(), "multi-label"),
        (lambda z: (z + 3 * z.roll(1, 1), z), "two outputs"),
        (lambda z: [NAMES[label] for label in z.argmax(1)], "class names as text.*--classes"),
        (lambda z: -z.argmax(1).clamp(max=1), "--abstain=-1"),
    ],
)
def test_other_rows_are_refused_by_name(form, message):
    with pytest.raises(QuerybenchError, match=message):
        probed(lambda pixels: form(NET(pixels)), UNLABELLED)


def unsure(logits):
    return -logits.topk(2).values.diff() < 1


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (lambda z: z.softmax(1) * ~unsure(z), {}),
        (lambda z: z.argmax(1, True).masked_fill(unsure(z), -1), {"abstain": "-1", "classes": 10}),
        (lambda z: z.argmax(1, True).masked_fill(unsure(z), 99), {"abstain": 99, "classes": 10}),
        (lambda z: np.where(unsure(z)[:, 0], "?", np.array(NAMES)[z.argmax(1)]), {"abstain": "?", "classes": NAMES}),
        (lambda z: torch.cat([z, z.topk(2).values[:, 1:] + 1], 1), {"abstain": "None", "classes": [*NAMES, "none"]}),
    ],
)
def test_an_abstention_is_a_row_of_equals_and_no_right_answer(form, options):
    model = probed(lambda pixels: form(NET(pixels)), UNLABELLED, **options)
    chosen = chosen_for(model, UNLABELLED, targeted=True)
    logits, declined = model(PIXELS), unsure(NET(PIXELS))[:, 0]
    assert torch.equal(logits.amax(1) == logits.amin(1), declined)
    assert torch.equal(logits.argmax(1)[~declined], LABELS[~declined])
    assert len(chosen.selection.images) == (~declined).sum() < len(IMAGES)
    assert chosen.wanted.max() < 10


def test_rounding_that_depends_on_the_batch_is_measured():
    def quantised(pixels):
        step = pixels.std() / 20
        return NET((pixels / step).round() * step)

    model, exact = probed(quantised, UNLABELLED), probed(NET, UNLABELLED)
    together, alone = model(PIXELS), model(PIXELS, pass_size=1)
    moved = ((together - alone).abs().amax(1) / together.abs().amax(1)).median()
    assert exact.logit_slack < moved < model.logit_slack < 10 * moved
    assert not model.is_half_precision


def test_only_pytorchs_own_train_is_called(attack):
    class Toolkit(torch.nn.Sequential):
        def train(self, data=None):
            raise AssertionError("a training run")

    class Frozen(torch.nn.Identity):
        def train(self, mode=True):
            modes.append(mode)
            return super().train(mode)

    modes, model = [], torch.nn.Sequential(Toolkit(torch.nn.Dropout(), Frozen(), Net()))
    assert attack(model).counts == attack().counts
    assert (modes, model[0][0].training) == ([False, True], True)


def test_a_model_sees_only_batches_of_the_given_size_and_pixels_from_0_to_1(attack):
    class Strict(Net):
        def forward(self, pixels):
            assert len(pixels) == 1
            assert 0 <= pixels.min() <= pixels.max() <= 1
            return super().forward(pixels)

    assert attack(Strict(), None, "bandits", images=2, max_queries=20, batch_size=1).summary.images == 2
