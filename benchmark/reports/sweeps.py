"""Runs that differ in a setting, the radius or the seed: their plots, and the page of `querybench attack`."""

import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from querybench.benchmark.analysis.estimates import Figures, summarise
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.added import RADIUS, as_word
from querybench.benchmark.papers.titles import describe_radius
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.drawing import PAGE_WIDTH, Drawing, add_legend, style
from querybench.benchmark.reports.figures import CALLS, MEAN, MEDIAN, SUCCESS, describe_threat
from querybench.benchmark.reports.markup import MARKDOWN
from querybench.benchmark.reports.ranking import describe_budget, describe_target, settings_that_differ

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Row:
    model: str
    attack: str
    norm: str
    values: dict[str, Any]  # of the settings and the radius that vary
    runs: list[Figures]  # by seed

    def title(self, without: str | None = None) -> str:
        written = {
            name: describe_radius(self.norm, value) if name == RADIUS else value for name, value in self.values.items()
        }
        return ", ".join([self.attack, *(f"{name} = {value}" for name, value in written.items() if name != without)])

    def position(self, name: str) -> float | str:
        value = self.values[name]
        if type(value) not in (int, float):
            return str(value)
        return float(255 * value if (name, self.norm) == (RADIUS, "linf") else value)


def sweep_plots(rows: list[Row], title: str, records: list[Record]) -> dict[str, Drawing]:
    """One for each name that has several values, by a word for its file."""
    plots = {}
    for name in dict.fromkeys(name for row in rows for name in row.values):
        having = [row for row in rows if name in row.values]
        if len({row.position(name) for row in having}) > 1:
            plots["eps" if name == RADIUS else as_word(name)] = Drawing(title, records, partial(_draw, having, name))
    return plots


def _draw(rows: list[Row], name: str, figure: "Figure") -> None:
    models, titles = grouped(rows, lambda row: row.model), list(grouped(rows, lambda row: row.title(name)))
    figure.set_size_inches(PAGE_WIDTH, 4.6)
    grid = figure.subplots(2, len(models), squeeze=False, sharex=True, sharey="row")
    for (model, its), pair in zip(models.items(), grid.T, strict=True):
        for title, along in grouped(its, lambda row: row.title(name)).items():
            along.sort(key=lambda row: row.position(name))
            for axes, metric in zip(pair, (SUCCESS, MEAN), strict=True):
                means = [np.mean(metric.over_seeds(row.runs) or np.nan) for row in along]
                axes.plot([row.position(name) for row in along], means, label=title, **style(titles.index(title)))
        pair[0].set_title(textwrap.fill(model, 90 // len(models)), parse_math=False, fontsize=9)
        pair[1].set_xlabel(f"{name} × 255" if (name, rows[0].norm) == (RADIUS, "linf") else name)
    grid[0, 0].set(ylabel=SUCCESS.title, ylim=(-2, 102))
    grid[1, 0].set_ylabel(MEAN.title)
    add_legend(figure, 3)


@dataclass(frozen=True)
class Sweep:
    """Of one command on a user's model."""

    records: list[Record]

    @classmethod
    def of(cls, records: Iterable[Record], keys: Collection[str]) -> "Sweep":
        by_key = {record.experiment.key: record for record in records if not record.experiment.follows}
        return cls([by_key[key] for key in keys if key in by_key])

    @property
    def rows(self) -> list[Row]:
        several = len({record.experiment.epsilon for record in self.records}) > 1
        rows, groups = [], grouped(self.records, lambda each: (each.experiment.attack, each.experiment.epsilon))
        for (attack, epsilon), alike in groups.items():
            names = settings_that_differ([record.experiment for record in alike])
            for runs in grouped(alike, lambda record: str(record.experiment.settings)).values():
                first = runs[0].experiment
                values = {name: first.settings[name] for name in names} | ({RADIUS: epsilon} if several else {})
                figures = [summarise(record.outcomes) for record in runs]
                rows.append(Row(model=self.model, attack=attack, norm=first.norm, values=values, runs=figures))
        return rows

    @property
    def model(self) -> str:
        return describe_target(self.records[0].experiment.ingredients["target"])

    @property
    def table(self) -> Annex:
        experiment, metrics = self.records[0].experiment, (SUCCESS, MEAN, MEDIAN, CALLS)
        seeds = sorted({record.experiment.protocol.seed for record in self.records})
        threats = "; ".join(dict.fromkeys(describe_threat(record.experiment) for record in self.records))
        protocol, listed = experiment.protocol, ", ".join(map(str, seeds))
        rejected = any(outcome.rejection for record in self.records for outcome in record.outcomes)
        sentences = {
            f"Up to {protocol.images:,} images from {protocol.image_source}, with a budget of "
            f"{describe_budget(experiment)}: {threats}. Counts are over the successes.": True,
            f"Figures are the mean ± the standard deviation over the seeds {listed}.": len(seeds) > 1,
            "A run reached --max-calls, so these figures are PARTIAL.": any(each.is_partial for each in self.records),
            "Some claimed successes FAILED VERIFICATION, and count as failures.": rejected,
        }
        rows = [(row.title(), *(metric.pooled(row.runs) for metric in metrics)) for row in self.rows]
        reading = " ".join(sentence for sentence, applies in sentences.items() if applies)
        return Annex(self.model, reading, ("Attack", *(metric.short for metric in metrics)), rows)

    @property
    def plots(self) -> dict[str, Drawing]:
        return {f"sweep-{name}": each for name, each in sweep_plots(self.rows, "", self.records).items()}

    def files(self) -> dict[str, bytes | Costly]:
        if not self.records:
            return {}
        plots = {f"figures/{name}.png": drawing.file() for name, drawing in self.plots.items()}
        return {"sweep.md": MARKDOWN.render("sweep", sweep=self.table, plots=plots).encode(), **plots}
