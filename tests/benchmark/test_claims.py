from pathlib import Path

import numpy as np
import pytest

from querybench.benchmark.analysis.leaderboard import leaderboard_groups
from querybench.benchmark.analysis.pairwise import cost_ratio, costs, success_gain
from querybench.benchmark.papers.claims import PUBLISHED_CLAIMS, SOURCES_OF_THE_SAVING, claim_cells
from querybench.benchmark.records.format import Grade
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.tables.claims import trials_of
from querybench.methods.registry import all_attacks
from tests.doubles import make_record, outcomes_of

CELLS = {cell.name: cell for cell in claim_cells()}
CHEAPER_THAN_BANDITS = PUBLISHED_CLAIMS[0]
COUNTS = np.arange(10, 210, 10)


def record(attack, queries, failures=0, *, strict=False, **changes):
    setting = f"cifar10-l2-untargeted-{attack}-gdas"
    cell = CELLS[f"claims-{setting}-strict" if strict else f"table3-{setting}"]
    return make_record(cell, outcomes_of(queries, failures), **changes)


def findings(*records, claim=CHEAPER_THAN_BANDITS):
    rows = [trial.row for trial in trials_of(claim, leaderboard_groups(records))]
    return [(row["Counting"], row["Cost ratio"], row["Finding"]) for row in rows]


def test_every_claim_has_its_cells_under_both_countings():
    assert len(CELLS) == len(claim_cells())
    available = {(cell.attack, cell.counting) for cell in claim_cells()}
    compared = {name for claim in PUBLISHED_CLAIMS + SOURCES_OF_THE_SAVING for name in (claim.attack, claim.rival)}
    assert available == {(name, counting) for name in compared for counting in ("paper", "strict")}
    assert compared <= all_attacks().keys()


def test_a_failure_costs_the_budget_and_strict_counting_costs_calls():
    assert costs(record("bandits", [4], 1, budget=50)) == {0: 4, 1: 50}
    assert costs(record("bandits", [4], 1, budget=50, strict=True)) == {0: 5, 1: 50}


def test_the_interval_of_a_ratio_covers_the_truth_and_gains_from_pairing():
    random, intervals = np.random.default_rng(0), []
    for _ in range(200):
        first, second = np.array([[500], [1000]]) * random.lognormal(0, 0.8, 50) * random.lognormal(0, 0.2, (2, 50))
        intervals.append(cost_ratio(dict(enumerate(first)), dict(enumerate(second))).interval)
    low, high = np.transpose(intervals)
    assert 0.9 <= np.mean((low <= 0.5) & (high >= 0.5)) <= 0.99
    assert np.mean(high / low) < 1.3, "unpaired, it would be about 2"


def test_the_gain_in_success_comes_from_the_discordant_images():
    gain = success_gain(record("simulator", [1] * 90, 8), record("bandits", [1] * 80, 18))
    assert gain.value == pytest.approx(1000 / 98)
    assert gain.interval == pytest.approx((10 - 6.5, 10 + 6.5), abs=0.01)


def test_findings_under_each_counting():
    paper = record("simulator", COUNTS / 2), record("bandits", COUNTS)
    strict = record("simulator", 2 * COUNTS + 1, strict=True), record("bandits", COUNTS, strict=True)
    assert findings(*paper, *strict) == [("paper", "0.50", "observed"), ("strict", "2.00", "contrary observed")]
    assert findings(record("simulator", COUNTS[::-1], grade=Grade.STAND_IN), paper[1]) == [
        ("paper", "1.00†", "cannot tell")
    ]
    (tenfold,) = [claim for claim in PUBLISHED_CLAIMS if claim.bound < 1]
    assert findings(*paper, claim=tenfold) == [("paper", "0.50", "contrary observed")]


@pytest.mark.parametrize("difference", [{"checksum": "sha256:ff"}, {"budget": 500}, {"strict": True}])
def test_runs_on_other_weights_or_protocols_are_never_paired(difference):
    assert findings(record("simulator", COUNTS), record("bandits", COUNTS, **difference)) == []


def test_an_ablation_changes_its_setting_and_is_plotted(run_cells):
    result = run_cells(
        "figure3 and untargeted and (interval_90 or simulator_vanilla)",
        "--images=2",
        "--max-queries=40",
        file="studies.py",
    )
    assert result.ret == 0
    settings = [record.experiment.settings for record in RecordStore(Path("reports")).records()]
    assert sorted((chosen["interval"], chosen["traced_answers"]) for chosen in settings) == [(5, 40), (90, 0)]
    assert "(figures/figure3-1.png)" in Path("reports/claims.md").read_text(encoding="utf-8")
