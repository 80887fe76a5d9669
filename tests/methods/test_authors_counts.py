"""Our counts against those of the authors' own code, image by image. The bundled images are the first of theirs."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from querybench.models.datasets import DATASETS
from querybench.models.datasets.samples import bundled_sample

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/authors_counts.py")))
# High, as there are seven rows, and another machine's rounding sends each search another way.
CONFIDENCE = 0.999


@pytest.mark.slow
@pytest.mark.parametrize("row", example.ROWS)
def test_an_attack_needs_as_many_queries_as_in_the_authors_code(row):
    theirs, ours = example.both_counts(row, bundled_sample(DATASETS["cifar10"]))
    low, _, high = example.paired_ratio(theirs, ours, CONFIDENCE)
    assert len(ours) == 20
    # The outer bounds keep an erratic attack from passing by the width of its interval.
    assert 1 / 2 < low <= 1 <= high < 2
