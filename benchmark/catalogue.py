"""The cells of both papers."""

from querybench.benchmark.cells import Cell, simulator_cells
from querybench.benchmark.dast_cells import dast_cells


def all_cells() -> tuple[Cell, ...]:
    return *simulator_cells(), *dast_cells()


def tables() -> dict[str, list[Cell]]:
    grouped: dict[str, list[Cell]] = {}
    for cell in all_cells():
        grouped.setdefault(cell.table, []).append(cell)
    return grouped
