"""Several seeds, settings and radii in one command."""

import json
import statistics
from pathlib import Path

import numpy as np
import pytest

from querybench.benchmark import api, cli
from querybench.models.errors import QuerybenchError
from tests.user import IMAGES, LABELS, Net

SMALL = {"images": 6, "max_queries": 60, "device": "cpu"}


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("querybench.benchmark.reports.plots.Plot._render", lambda *_: b"")


def test_rows_are_named_by_their_values_and_pool_their_seeds(capsys):
    Path("models.py").write_text("from tests.user import Net\ndef build(): return Net()")
    np.savez("set.npz", images=IMAGES, labels=LABELS)
    command = ["attack", "--model=models.py:build", "--data=set.npz", "--images=6", "--max-queries=60", "--device=cpu"]
    assert cli.main([*command, "--attack=square", "--seeds=0,1", "--set=first_area=0.1,0.5", "--json"]) == 0
    runs = json.loads(capsys.readouterr().out)
    assert [(run["seed"], run["settings"]["first_area"]) for run in runs] == [(0, 0.1), (0, 0.5), (1, 0.1), (1, 0.5)]
    page = Path("reports/sweep.md").read_text(encoding="utf-8")
    (row,) = [line for line in page.splitlines() if line.startswith("| square, first_area = 0.5")]
    counts = [run["avg_queries"] for run in runs[1::2]]
    shown = [float(part) for part in row.split("|")[3].split("±")]
    assert shown == pytest.approx([statistics.mean(counts), statistics.stdev(counts)], abs=0.5)
    assert "figures/sweep-first_area.png" in page


def test_a_gate_fails_if_any_radius_fails_it_and_the_report_shows_that():
    with pytest.raises(api.GateError) as failed:
        api.attack(Net(), (IMAGES, LABELS), "square", eps=[0.3, 1e-5], fail_above=50, **SMALL)
    assert [(each.epsilon, each.success_rate) for each in failed.value.summaries] == [(0.3, 100), (1e-5, 0)]
    assert json.loads(Path("reports/assessment.json").read_text())["passed"] is False
    assert "square, ε = 0.3" in Path("reports/sweep.md").read_text(encoding="utf-8")


def test_a_gates_calls_go_to_the_row_of_their_own_run():
    options = {"fail_above": 100, "eps": 1e-5, **SMALL}
    alone = api.attack(Net(), (IMAGES, LABELS), "square", **options)
    swept = api.attack(Net(), (IMAGES, LABELS), "square", seeds=[0, 1], **options)
    assert swept[0].total_calls == alone[0].total_calls


def test_a_stopped_sweep_pays_for_no_finished_run_again_and_a_finished_one_asks_afresh():
    net = Net()

    def sweep(quota=10**9):
        def model(pixels):
            if net.seen - before > quota:
                raise KeyboardInterrupt
            return net(pixels)

        before = net.seen
        api.attack(model, (IMAGES, LABELS), "square", eps=1e-5, seeds=[0, 1, 2], **SMALL | {"max_queries": 100})
        return net.seen - before

    whole = sweep()
    with pytest.raises(KeyboardInterrupt):
        sweep(quota=0.9 * whole)
    assert sweep() < whole / 3
    assert not list(Path("reports/records/unfinished").iterdir())
    assert sweep() == whole


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": "0.1,8"}, "8/255"),
        ({"eps": "0.1,none"}, "none alone"),
        ({"seeds": [0, 1], "max_calls": 100}, "one seed"),
        ({"seeds": "0,1"}, "whole numbers"),
        ({"settings": {"area": 1}}, "first_area"),
        ({"settings": {"first_area": "wide"}}, "cannot be 'wide'"),
    ],
)
def test_a_bad_sweep_is_refused_before_the_model_is_asked(options, message):
    with pytest.raises(QuerybenchError, match=message):
        api.attack(lambda _: pytest.fail("asked"), (IMAGES, LABELS), "square", **SMALL, **options)
