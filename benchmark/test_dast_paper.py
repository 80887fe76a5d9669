"""The tables of Zhou et al., "DaST: Data-free Substitute Training for Adversarial Attacks"."""

from collections.abc import Callable

import pytest

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.dast import dast_cells

pytest_plugins = ["querybench.benchmark.plugin"]


@pytest.mark.parametrize("cell", dast_cells(), ids=lambda cell: cell.name)
def test_cell(cell: Cell, reproduce: Callable[[Cell], None]) -> None:
    reproduce(cell)
