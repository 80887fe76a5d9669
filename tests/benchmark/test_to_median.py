"""`--to-median` and `--backbone`."""

from pathlib import Path

import pytest

from querybench.benchmark.papers.catalogue import cells_by_name
from querybench.benchmark.records.format import Grade
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reproduction.presets import MIXED

CELL = "table5-cifar100-linf-untargeted-bandits-feature_distillation"


def test_a_run_to_the_median_is_the_beginning_of_a_whole_one(run_cells):
    for option in ("--to-median", "--max-queries=200"):
        assert run_cells("table3-cifar10-l2-untargeted-bandits-wrn28", "--preset=quick", option).ret == 0
    short, whole = sorted(RecordStore(Path("reports")).records(), key=lambda each: each.experiment.protocol.budget)
    assert short.experiment.protocol.budget == 82, "the published 80, and what is allowed for its rounding"

    def fallen(record):
        return {each.image: each.queries for each in record.outcomes if each.success and each.queries <= 82}

    assert fallen(short) == fallen(whole) != {}


def test_each_backbone_is_a_case_of_its_own(run_cells):
    result = run_cells(CELL, "--backbone=resnet44,ResNet50", "--collect-only", "-q")
    assert [line.partition("[")[2] for line in result.outlines if "::" in line] == [f"{CELL}-resnet44]", f"{CELL}]"]


@pytest.mark.parametrize("purifier", ["comdefend", "feature_distillation"])
@pytest.mark.parametrize("backbone", ["resnet44", "resnet50", "resnet56"])
def test_every_backbone_needs_no_training_and_has_the_papers_architecture(purifier, backbone):
    cell = cells_by_name()[CELL.replace("feature_distillation", purifier)].behind(backbone)
    target = MIXED.models_for(cell)["target"]
    assert (target.obtainable, target.grade) == (True, Grade.SAME_ARCHITECTURE)
    assert target.model.title.startswith(f"ResNet-{backbone[-2:]}")


@pytest.mark.parametrize(
    ("selection", "options", "message"),
    [
        ("dast1", ["--to-median"], "has no published median"),
        (CELL, ["--to-median", "--max-queries=5"], "Leave out --max-queries"),
        (CELL, ["--backbone=resnet45"], "Choose among resnet44"),
        ("table5 and pcl", ["--backbone=resnet44"], "two purifiers on CIFAR"),
        (CELL, ["--backbone=resnet44", "--preset=quick"], "only its small backbones"),
    ],
)
def test_an_option_that_does_not_fit_gives_one_message(run_cells, selection, options, message):
    result = run_cells(selection, *options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()
