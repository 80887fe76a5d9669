"""The remote oracle, against our own service and against loopback services that misbehave."""

import json
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import requests
import torch

from querybench.benchmark.conformance.toys import SHAPE, Linear, by_image, make_job
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.service import serving
from querybench.methods.remote import RemoteClassifier
from querybench.methods.targets import transport
from querybench.models.datasets import DATASETS
from querybench.models.datasets.samples import bundled_sample
from querybench.models.errors import QuerybenchError
from querybench.models.registry import get_model

CPU, MNIST = torch.device("cpu"), DATASETS["mnist"]
PIXELS = torch.rand(2, *SHAPE, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def service(monkeypatch):
    """Scores with a linear model, except that each request first takes the next of `faults`, if there is one."""
    state = SimpleNamespace(faults=[], seen=0, waits=[], sizes=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            rows = torch.tensor(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"])
            state.seen += len(rows)
            state.sizes.append(len(rows))
            answer = json.dumps(Linear()(rows.view(-1, *SHAPE)).double().softmax(1).tolist())
            status, headers, body = (state.faults and state.faults.pop(0)) or (200, {}, answer)
            if status == "slow":
                return time.sleep(0.5)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=state.waits.append))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.client = client_of(server.server_port)
        yield state
        server.shutdown()


def client_of(port):
    client = RemoteClassifier(url=f"http://127.0.0.1:{port}/score?key=secret", classes=3, retries=3)
    client.session.trust_env = False
    return client


def test_passing_faults_are_retried_after_the_right_wait(service):
    service.faults += [(503, {}, ""), (429, {"Retry-After": "7"}, ""), (200, {"Content-Length": 99}, "[[0.")]
    torch.testing.assert_close(service.client(PIXELS), Linear()(PIXELS).log_softmax(1))
    assert service.waits == [0.5, 7, 2]
    assert service.client.meter.calls == 3 * len(PIXELS), "the request over the quota reached no model"


@pytest.mark.parametrize(
    ("fault", "message", "requests_made"),
    [
        (("slow", {}, ""), "did not answer within 0.05 s, 4 times", 4),
        ((500, {}, ""), "status 500, 4 times", 4),
        ((429, {"Retry-After": "3600"}, ""), "asks to wait 3,600 s", 1),
        ((401, {}, ""), "status 401", 1),
        ((307, {"Location": "/elsewhere"}, ""), "status 307", 1),
        ((200, {}, "\n<html>Sign in</html>"), "a web page", 1),
        ((200, {}, '{"error": "busy"}'), "no JSON list", 1),
        ((200, {}, "[[1, 0, 0], [1, 0]]"), "no JSON list", 1),
        ((200, {}, "[[1, 0], [1, 0]]"), r"\(2, 2\), not \(2, 3\)", 1),
        ((200, {}, "[[1, 0, 0], [NaN, 0, 0]]"), "NaN", 1),
        ((200, {}, "[[1, 0, 0], [null, 0, 0]]"), "NaN", 1),
        ((200, {}, "[[1, 0, 0], [3, -2, 0]]"), "not probabilities", 1),
        ((200, {}, "[1, 2]"), "needs probabilities", 1),
    ],
)
def test_a_lasting_fault_stops_with_its_cause(service, fault, message, requests_made):
    service.faults += [fault] * 9
    service.client.timeout = 0.05 if fault[0] == "slow" else 30
    with pytest.raises(QuerybenchError, match=message) as caught:
        service.client(PIXELS)
    assert "secret" not in str(caught.value)
    assert len(service.waits) == requests_made - 1


def test_a_service_that_is_down_is_reported(service):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(QuerybenchError, match="could not be reached"):
            client_of(deaf.getsockname()[1])(PIXELS)
    assert service.waits == [0.5, 1, 2]


def test_every_retry_is_on_the_meter_and_none_changes_an_outcome(service):
    job = make_job("bandits", count=5, budget=40)
    job = replace(job, target=service.client)
    service.client.batch_size = 3
    smooth = by_image(run_attack(job))
    service.faults = [None, (503, {}, ""), (503, {}, ""), None, None, (502, {}, "")]
    assert by_image(run_attack(job)) == smooth
    assert (
        service.seen == job.target.meter.calls == 2 * sum(each.calls + each.verification_calls for each in smooth) + 7
    )
    assert max(service.sizes) == 3


def test_our_service_follows_the_convention_and_stops():
    classifier, digits = (
        get_model("quick_azure_mnist.bundled").load().classifier,
        bundled_sample(MNIST).pixels[:5] / 255,
    )
    with serving(classifier, MNIST, CPU) as client:
        torch.testing.assert_close(client(digits), classifier(digits))
        for body in ("<html>", '{"data": [[0.5]]}', '{"rows": []}', '{"data": 1}'):
            assert client.session.post(client.url, body).status_code == 400
    with serving(classifier, MNIST, CPU, "labels") as client:
        answer = client.session.post(client.url, json={"data": digits.flatten(1).tolist()}).json()
        assert answer == client(digits).argmax(1).tolist() == classifier(digits).argmax(1).tolist()
    with pytest.raises(requests.ConnectionError):
        client.session.post(client.url, "{}")
