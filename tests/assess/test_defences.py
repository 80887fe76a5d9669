"""Defences that leave the probe inputs alone, or that remember what they were asked."""

from collections import Counter

import pytest
import torch

from querybench.models.errors import QuerybenchError
from tests.steps import probed
from tests.user import IMAGES, LABELS, Net

NET = Net()
QUICK = {"images": 6, "eps": 0.1, "max_queries": 200, "runtime": "torch", "black_box_only": True}


def remembering(on_repeat):
    seen = Counter()

    def model(pixels):
        repeats = []
        for image in pixels:
            repeats.append(seen[image.numpy().tobytes()] > 0)
            seen[image.numpy().tobytes()] += 1
        logits = NET(pixels)
        return on_repeat(logits, pixels).where(torch.tensor(repeats)[:, None], logits)

    return model


def are_perturbed(pixels):
    """By as much as the attack moves an image, and the noisy probe inputs exceed."""
    distances = (pixels[:, None] - IMAGES / 255).abs().flatten(2).amax(2).amin(1, keepdim=True)
    return (distances > 0) & (distances < 0.11)


@pytest.mark.parametrize("on_repeat", [lambda logits, _: 0 * logits, lambda logits, _: logits.roll(1, 1)])
def test_a_model_that_treats_a_repeated_image_otherwise_is_refused(on_repeat):
    with pytest.raises(QuerybenchError, match="stateful"):
        probed(remembering(on_repeat), (IMAGES, LABELS))


def test_a_model_that_is_only_very_noisy_is_not_called_stateful():
    draws = torch.Generator().manual_seed(0)
    assert probed(lambda x: NET(x) + 99 * torch.randn(len(x), 3, generator=draws), (IMAGES, LABELS)).randomised


def test_refusing_an_adversarial_image_the_second_time_does_not_disprove_it(attack):
    guarded = remembering(lambda logits, pixels: logits * ~are_perturbed(pixels))
    outcomes = attack(guarded, **QUICK).record.outcomes
    assert any(outcome.success for outcome in outcomes)
    assert not any(outcome.rejection for outcome in outcomes)


class Guarded(Net):
    on = False

    def forward(self, pixels):
        return super().forward(pixels) * ~(are_perturbed(pixels) & self.on)


def test_a_model_that_earlier_successes_no_longer_fool_is_another_model(attack):
    model = Guarded()
    checksums = []
    for model.on in (False, True, False):
        record = attack(model, **QUICK).record
        assert any(outcome.success for outcome in record.outcomes) != model.on
        checksums.append(record.experiment.ingredients["target"].checksum)
    assert checksums[0] == checksums[2] != checksums[1]
