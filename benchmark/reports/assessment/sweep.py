"""The page that pools the runs of one `querybench attack`, which differ in a setting, the radius or the seed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from querybench.benchmark.analysis.estimates import rejected_in, summarise
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.analysis.leaderboard import settings_that_differ
from querybench.benchmark.papers.added import RADIUS
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.document import Document, Table, code
from querybench.benchmark.reports.metrics import CALLS, MEAN, MEDIAN, SUCCESS
from querybench.benchmark.reports.plots import Plot
from querybench.benchmark.reports.sweep_plots import Row, sweep_plots
from querybench.benchmark.reports.wording import applying, describe_budget, describe_target, describe_threat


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
        rows = []
        groups = grouped(self.records, lambda each: (each.experiment.attack, each.experiment.epsilon))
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
    def table(self) -> Table:
        experiment = self.records[0].experiment
        metrics = (SUCCESS, MEAN, MEDIAN, CALLS)
        seeds = sorted({record.experiment.protocol.seed for record in self.records})
        threats = "; ".join(dict.fromkeys(describe_threat(record.experiment) for record in self.records))
        protocol = experiment.protocol
        listed = ", ".join(map(str, seeds))
        sentences = {
            f"Up to {protocol.images:,} images from {protocol.image_source}, with a budget of "
            f"{describe_budget(experiment)}: {threats}. Counts are over the successes.": True,
            f"Figures are the mean ± the standard deviation over the seeds {listed}.": len(seeds) > 1,
            "A run reached --max-calls, so these figures are PARTIAL.": any(each.is_partial for each in self.records),
            "Some claimed successes FAILED VERIFICATION, and count as failures.": rejected_in(*self.records),
        }
        rows = [(row.title(), *(metric.pooled(row.runs) for metric in metrics)) for row in self.rows]
        return Table(("Attack", *(metric.short for metric in metrics)), rows, note=" ".join(applying(sentences)))

    @property
    def plots(self) -> list[Plot]:
        return [Plot(f"sweep-{name}", "", self.records, draw) for name, draw in sweep_plots(self.rows).items()]

    @property
    def page(self) -> Document:
        page = Document(f"Seeds and sweeps on {self.model}")
        page.add(self.table, *self.plots)
        page.add(("Each seed and radius has a report of its own, with intervals, under ", code("runs/"), "."))
        return page
