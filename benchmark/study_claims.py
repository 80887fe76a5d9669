"""The runs behind reports/claims.md. Its name keeps this file out of `pytest benchmark`; give its path to run it."""

from collections.abc import Callable

import pytest

from querybench.benchmark.cells import Cell
from querybench.benchmark.claims import claim_cells

pytest_plugins = ["querybench.benchmark.plugin"]


@pytest.mark.parametrize("cell", claim_cells(), ids=lambda cell: cell.name)
def test_cell(cell: Cell, reproduce: Callable[[Cell], None]) -> None:
    reproduce(cell)
