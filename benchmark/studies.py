"""The runs behind the claims page and Figure 3. The file's name keeps them out of `pytest benchmark`."""

from collections.abc import Callable

import pytest

from querybench.benchmark.papers.ablations import ablation_cells
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.claims import claim_cells

pytest_plugins = ["querybench.benchmark.plugin"]


@pytest.mark.parametrize("cell", [*claim_cells(), *ablation_cells()], ids=lambda cell: cell.name)
def test_cell(cell: Cell, reproduce: Callable[[Cell], None]) -> None:
    reproduce(cell)
