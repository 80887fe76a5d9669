import pytest
import torch

from querybench.methods.signs import flipped


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("side", [4, 1_700], ids=["small", "more pixels than float32 has halves"])
def test_exactly_the_block_is_flipped(side, channels_last):
    signs, pixels = torch.ones(1, 3, side, side), 3 * side**2
    signs = flipped(signs, torch.tensor([pixels - 7]), torch.tensor([pixels - 2]), channels_last=channels_last)
    in_order = signs.movedim(1, -1) if channels_last else signs
    assert (in_order.flatten() < 0).nonzero().flatten().tolist() == list(range(pixels - 7, pixels - 2))
