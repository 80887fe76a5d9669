"""A run against a service that takes 50 ms for each request: with the default concurrency, and one at a time."""

import io
import time

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic_core import from_json

from querybench.benchmark.api import attack
from querybench.benchmark.records.store import RecordStore
from tests.servers import listening
from tests.user import IMAGES, Net

LATENCY = 0.05
CASES = {
    "upload, square": ("/predictions/net", {"attack": "square", "max_queries": 30, "classes": 3}),
    "--batch-size 1, square": ("/score", {"attack": "square", "max_queries": 30, "batch_size": 1}),
    "64 in a request, nes": ("/score", {"attack": "nes", "max_queries": 1_000}),
    "64 in a request, square": ("/score", {"attack": "square", "max_queries": 100}),
}


@pytest.fixture
def run(monkeypatch, tmp_path_factory):
    """Gives the record, how many images the server saw, and the seconds from its first to its last."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    net = Net()
    data = IMAGES, net(IMAGES / 255).argmax(1)

    def run(path, options):
        sizes, times, out = [], [], tmp_path_factory.mktemp("reports")

        def respond(request):
            times.append(time.perf_counter())
            if uploaded := request.headers["Content-Type"] == "image/png":
                pixels = torch.from_numpy(np.array(Image.open(io.BytesIO(request.body)))).permute(2, 0, 1)[None] / 255
            else:
                pixels = torch.from_numpy(np.array(from_json(request.body)["data"], np.float32)).view(-1, 3, 8, 8)
            sizes.append(len(pixels))
            scores = net(pixels).softmax(1).tolist()
            time.sleep(LATENCY)
            return dict(enumerate(scores[0])) if uploaded else scores

        with listening(respond) as server:
            attack(
                server.url + path, data, eps="2/255", images=20, device="cpu", out=out, black_box_only=True, **options
            )
        return RecordStore(out).records()[0], sum(sizes), times[-1] - times[0] + LATENCY

    return run


@pytest.mark.parametrize("case", CASES)
def test_requests_in_flight(case, run, once, note):
    path, options = CASES[case]
    alone, seen_alone, slow = run(path, options | {"concurrency": 1})
    (together, seen, fast), _ = once(run, path, options)
    note("Services", {"Case": case, "Calls": seen, "One at a time, s": slow, "Default, s": fast, "Ratio": slow / fast})
    assert together.outcomes == alone.outcomes
    assert together.total_calls == seen == seen_alone == alone.total_calls


@pytest.mark.parametrize("case", CASES)
def test_the_cap_holds_with_requests_in_flight(case, run):
    path, options = CASES[case]
    record, seen, _ = run(path, options | {"max_calls": 400})
    assert record.total_calls == seen <= 400
