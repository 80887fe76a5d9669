"""Extra columns in DaST's tables: the paper's attacks on a substitute from replay, which is querybench's own method."""

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

from querybench.benchmark.papers.dast import DastCell, dast_cells

REPLAY = "replay"
COUNTERPARTS = {"dast_p": "replay_p", "dast_l": "replay_l"}  # with scores, and with labels
TABLES = ("dast1", "dast3", "dast5", "dast6")  # The others compare architectures.


@dataclass(frozen=True, kw_only=True)
class ReplayCell(DastCell):
    """The method comes with its own network, so `substitute` is None."""

    asked_about: ClassVar[str] = "drawings that it asked about"

    @property
    def keywords(self) -> tuple[str, ...]:
        return *self.words, REPLAY

    def network(self, role: str) -> str:
        return super().network(role) if role == "target" else f"{self.method}_vs_{self.target}"


@cache
def replay_cells() -> tuple[ReplayCell, ...]:
    return tuple(
        replace(ReplayCell(**vars(cell)), method=COUNTERPARTS[cell.method], substitute=None, published=None)
        for cell in dast_cells()
        if cell.table in TABLES and cell.method in COUNTERPARTS
    )
