"""A user with a linear model of 8×8 colour images in three classes, in a folder of their own."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from querybench.benchmark import api
from querybench.benchmark.assess import attack as attacking
from querybench.benchmark.records.store import RecordStore
from querybench.methods import registry
from tests.assess.user import IMAGES, Net


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registry.all_attacks()
    monkeypatch.setattr(registry, "_ATTACKS", dict(registry._ATTACKS))
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def attack(monkeypatch):
    """Run `api.attack` without drawing, by default with the quick Square, and return its summaries and records."""
    monkeypatch.setattr(attacking, "render_run", lambda store, *_: store.reports)

    def run(model=None, data=None, *arguments, **options):
        options = options if arguments else {"attack": "square"} | options
        data = (IMAGES, Net()(IMAGES / 255).argmax(1)) if data is None else data
        summaries = api.attack(
            model or Net(), data, *arguments, **{"images": 12, "max_queries": 150, "device": "cpu"} | options
        )
        records = sorted(RecordStore(Path("reports")).records(), key=lambda record: record.finished_at)
        counts = [(outcome.image, outcome.label, outcome.success, outcome.calls) for outcome in records[-1].outcomes]
        return SimpleNamespace(summaries=summaries, summary=summaries[-1], record=records[-1], counts=counts)

    with torch.no_grad():
        yield run
