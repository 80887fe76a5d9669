"""The cells of both papers."""

from functools import cache

from querybench.benchmark.papers.ablations import ablation_cells
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.claims import claim_cells
from querybench.benchmark.papers.dast import dast_cells
from querybench.benchmark.papers.simulator import simulator_cells
from querybench.benchmark.records.format import Record


def all_cells() -> tuple[Cell, ...]:
    return *simulator_cells(), *dast_cells()


@cache
def cells_by_name() -> dict[str, Cell]:
    """With both readings of each, and with those of the studies."""
    cells = *all_cells(), *claim_cells(), *ablation_cells()
    return {reading.name: reading for cell in cells for reading in cell.readings}


def tables() -> dict[str, list[Cell]]:
    grouped: dict[str, list[Cell]] = {}
    for cell in all_cells():
        grouped.setdefault(cell.table, []).append(cell)
    return grouped


def is_known(record: Record) -> bool:
    return record.experiment.protocol.on_own_model or record.experiment.cell in cells_by_name()


def is_ranked(record: Record) -> bool:
    return record.experiment.protocol.on_own_model or cells_by_name()[record.experiment.cell].ranked
