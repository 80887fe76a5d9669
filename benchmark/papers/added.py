"""Rows and columns that a user puts into a table. They have nothing published, and leave the paper's cells alone."""

import re
from dataclasses import dataclass
from typing import Any

from querybench.benchmark.papers.cell import PAPERS_BACKBONE, Cell
from querybench.benchmark.papers.titles import describe_radius
from querybench.benchmark.records.format import Addition, Experiment

RADIUS = "ε"


def as_word(text: str) -> str:
    """For a cell's name, which names files."""
    return re.sub(r"[^A-Za-z0-9.]", "_", text)[:60]


@dataclass(frozen=True, kw_only=True)
class AddedCell(Cell):
    model: str | None = None  # the user's, without its folder; `target` is then this as a word
    settings: tuple[tuple[str, Any], ...] = ()
    radius: float | None = None

    @classmethod
    def recorded(cls, experiment: Experiment) -> "AddedCell":
        added = experiment.added
        assert added
        return cls(
            **added.model_dump(exclude={"settings"}),
            settings=tuple(added.settings.items()),
            norm=experiment.norm,
            goal=experiment.goal,
            attack=experiment.attack,
            published=None,
        )

    @property
    def addition(self) -> Addition:
        return Addition.model_validate(
            {name: getattr(self, name) for name in Addition.model_fields} | {"settings": dict(self.settings)}
        )

    @property
    def words(self) -> tuple[str, ...]:
        values = [*self.settings, *([("eps", f"{self.radius:g}")] if self.radius else [])]
        return tuple(map(as_word, (*super().words, *(f"{name}_{value}" for name, value in values))))

    @property
    def ranked(self) -> bool:
        return False

    @property
    def defended(self) -> bool:
        return self.table == "table5"

    @property
    def epsilon(self) -> float:
        return self.radius or super().epsilon

    @property
    def own_settings(self) -> dict[str, float]:
        return super().own_settings | dict(self.settings)

    def network(self, role: str) -> str:
        if role == "target" and self.model:
            return PAPERS_BACKBONE
        return super().network("surrogate" if role == "ensemble" else role)

    @property
    def target_title(self) -> str:
        return self.model or super().target_title

    @property
    def swept(self) -> dict[str, str]:
        radius = {RADIUS: describe_radius(self.norm, self.radius)} if self.radius else {}
        return {name: str(value) for name, value in self.settings} | radius
