import os
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import torch

import querybench
from querybench.benchmark.assess import white_box
from querybench.benchmark.records.store import RecordStore
from querybench.methods import registry
from querybench.models import downloads
from querybench.models.datasets import DATASETS
from tests.doubles import write_cifar, write_mnist
from tests.user import IMAGES, LABELS, Net

# The workers of pytest-xdist have a core each.
if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """No test sees the user's data or weights, and downloads come from loopback or fail."""
    monkeypatch.setenv("QUERYBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("QUERYBENCH_WEIGHTS", str(tmp_path / "weights"))
    fetch = downloads._go_on

    def fetch_from_loopback(url, part):
        if not url.startswith("http://127.0.0.1:"):
            raise requests.ConnectionError(url)
        return fetch(url, part)

    monkeypatch.setattr(downloads, "_go_on", fetch_from_loopback)
    monkeypatch.setattr(downloads, "WAITS", (0, 0))


@pytest.fixture
def server(tmp_path):
    folder = tmp_path / "served"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{running.server_port}")
        running.shutdown()


@pytest.fixture
def small_cifar10(monkeypatch):
    """A CIFAR-10 of a few hundred synthetic images, on disk and in the registry."""
    dataset = replace(DATASETS["cifar10"], sizes={"train": 640, "test": 200})
    monkeypatch.setitem(DATASETS, "cifar10", dataset)
    write_cifar(dataset, dataset.folder)
    return dataset


@pytest.fixture
def small_mnist(monkeypatch):
    dataset = replace(DATASETS["mnist"], sizes={"train": 600, "test": 300})
    monkeypatch.setitem(DATASETS, "mnist", dataset)
    write_mnist(dataset)
    return dataset


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # The tests' models are linear, so a few steps break all that can be broken.
    monkeypatch.setattr(white_box, "APGD", replace(white_box.APGD, steps=3, targeted_runs=2))
    monkeypatch.setattr(white_box, "APGD_FOR_NOISE", replace(white_box.APGD_FOR_NOISE, steps=3, draws=2))
    registry.all_attacks()
    monkeypatch.setattr(registry, "_ATTACKS", dict(registry._ATTACKS))


@pytest.fixture
def attack(own_folder):
    """`querybench.attack` as a user gets it, by default on a linear model. Returns its summaries and last record."""

    def run(model=None, data=None, *arguments, **options):
        data = (IMAGES, LABELS) if data is None else data
        options = {"images": 12, "max_queries": 150, "device": "cpu"} | options
        summaries = querybench.attack(model or Net(), data, *arguments, **options)
        named = [record for record in RecordStore(Path("reports")).records() if not record.experiment.follows]
        record = max(named, key=lambda record: record.finished_at)
        counts = [(outcome.image, outcome.label, outcome.success, outcome.calls) for outcome in record.outcomes]
        return SimpleNamespace(summaries=summaries, summary=summaries[-1], record=record, counts=counts)

    with torch.no_grad():
        yield run
