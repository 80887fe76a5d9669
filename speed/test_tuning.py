"""Ways of running the target, as ratios to the plain one. The engine keeps those that pay."""

from copy import deepcopy

import pytest
import torch

from speed.bench import BARE_BATCHES


def contiguous(bench):
    network = deepcopy(bench.plain_target).to(memory_format=torch.contiguous_format)
    network.layout = torch.contiguous_format
    return network


WAYS = {
    "channels last": lambda bench: bench.plain_target,
    "and folded batch norm": lambda bench: bench.target,
    "and torch.compile": lambda bench: torch.compile(bench.target, dynamic=True, options={"freezing": True}),
    "and CUDA graphs": lambda bench: torch.compile(bench.target, dynamic=False, mode="reduce-overhead"),
}


@pytest.mark.parametrize("way", WAYS)
def test_way(way, bench, once, note):
    if "CUDA" in way and bench.device.type != "cuda":
        pytest.skip("It needs a GPU.")
    network, plain, full = WAYS[way](bench), contiguous(bench), BARE_BATCHES[bench.device.type][1]
    _, seconds = once(bench.rate, network, full, 1e-3)
    ratios = {}
    for batch in (full, 2):
        # In turns, so that a change in the machine's load falls on both.
        rates = torch.tensor([[bench.rate(each, batch, 0.2) for each in (network, plain)] for _ in range(3)])
        ratios[f"Batch of {batch}"] = float(rates[:, 0].sum() / rates[:, 1].sum())
    note("Tuning", {"Way": way, **ratios, "Seconds to set up": round(seconds)})
    images = bench.test_set.pixels[:full].to(bench.device) / 255
    with torch.no_grad():
        torch.testing.assert_close(network(images), plain(images), atol=1e-2, rtol=1e-2)
