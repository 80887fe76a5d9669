"""The attacks of one arena, ranked by their cost."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from querybench.benchmark.analysis.arenas import Arena, own_networks
from querybench.benchmark.analysis.estimates import Estimate, mean, median, success_rate
from querybench.benchmark.analysis.pairwise import cost_ratio, costs
from querybench.benchmark.records.format import Ingredient, Record
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.figures import NOTHING, count, describe_threat, percentage, with_interval
from querybench.benchmark.reports.provenance import CHECKSUM_LENGTH

HEADERS = ("Rank", "Attack", "Success %", "Cost", "Dearer than the one above", "Avg.", "Median", "Preparation")
SHOWN_IMAGES = 20


def spent(record: Record) -> list[int]:
    """What each success took of the budget."""
    return [cost for cost, outcome in zip(costs(record), record.outcomes, strict=True) if outcome.success]


@dataclass(frozen=True)
class Ranking:
    arena: Arena

    @cached_property
    def entries(self) -> dict[str, Record]:
        """By a title that tells them apart, cheapest first."""
        ranked = sorted(self.arena.records, key=lambda record: (sum(costs(record)), record.experiment.key))
        names = Counter(record.experiment.attack for record in ranked)
        titles = [
            _told_apart(record) if names[record.experiment.attack] > 1 else record.experiment.attack
            for record in ranked
        ]
        return dict(zip(titles, ranked, strict=True))

    @property
    def unit(self) -> str:
        return "calls" if self.arena.experiment.protocol.counting == "strict" else "queries"

    @property
    def heading(self) -> str:
        experiment = self.arena.experiment
        return f"{describe_target(experiment.ingredients['target'])}: {describe_threat(experiment)}"

    @property
    def description(self) -> str:
        protocol, record = self.arena.experiment.protocol, self.arena.records[-1]
        source = protocol.image_source if protocol.on_own_model else f"the {protocol.image_source}"
        return (
            f"{len(record.outcomes):,} images from {source}, a budget of "
            f"{protocol.budget:,} {self.unit}, {protocol.counting} counting, seed {protocol.seed}, on "
            f"{protocol.device_kind.upper()}."
        )

    @property
    def table(self) -> Annex:
        rows, above, budget = [], None, self.arena.experiment.protocol.budget
        for rank, (title, record) in enumerate(self.entries.items(), 1):
            successes = spent(record)
            rejected = sum(bool(outcome.rejection) for outcome in record.outcomes)
            rows.append(
                (
                    str(rank),
                    title + (f": {rejected:,} FAILED VERIFICATION" if rejected else ""),
                    with_interval(success_rate(len(successes), len(record.outcomes)), percentage),
                    with_interval(mean(costs(record)), lambda cost: count(min(cost, budget))),
                    _dearer(cost_ratio(record, above)) if above else NOTHING,
                    *(with_interval(measure(successes), count) if successes else NOTHING for measure in (mean, median)),
                    "; ".join(map(_preparation, own_networks(record).values())) or "none",
                )
            )
            above = record
        return Annex("Ranking", "", HEADERS, rows)

    @property
    def ingredients(self) -> Annex:
        rows = {
            (role.replace("_", " "), each.title, each.name, each.checksum[:CHECKSUM_LENGTH])
            for record in self.arena.records
            for role, each in record.experiment.ingredients.items()
        }
        return Annex("What was run", "", ("Role", "Used", "Name", "Checksum"), sorted(rows))

    @property
    def annexes(self) -> list[Annex]:
        own = {title: record for title, record in self.entries.items() if record.experiment.protocol.on_own_model}
        return [_saved(own), _easiest(own), _settings(own), self.ingredients]


def _told_apart(record: Record) -> str:
    experiment, code = record.experiment, record.experiment.ingredients.get("code")
    return f"{experiment.attack} ({f'{code.name}, ' if code else ''}{experiment.key[-6:]})"


def describe_target(target: Ingredient) -> str:
    kind = ", a small stand-in" if target.source.startswith("bundled") else ""
    return target.title if target.title.startswith(target.name) else f"{target.title} ({target.name}{kind})"


def _dearer(ratio: Estimate) -> str:
    return "yes" if ratio.interval and ratio.interval[0] > 1 else "cannot tell"


def _preparation(network: Ingredient) -> str:
    cost = f"{network.history.calls:,} calls to the target" if network.history else "no call to the target"
    return f"{network.title}: {network.preparation or 'trained elsewhere'}, {cost}"


def _saved(records: dict[str, Record]) -> Annex:
    rows = []
    for title, record in records.items():
        kinds = Counter(str(outcome.saved).rpartition(".")[2] for outcome in record.outcomes if outcome.success)
        holds = [outcome.holds for outcome in record.outcomes if outcome.holds is not None]
        rows.append(
            (
                title,
                *(f"{number:,}" for number in (kinds.total(), kinds["png"], kinds["npy"], record.total_calls or 0)),
                percentage(100 * sum(holds) / len(holds)) if holds else NOTHING,
                f"adversarial/{record.experiment.key}",
            )
        )
    return Annex(
        "Adversarial images",
        "Each PNG still fools the model from inside the ball. The other successes exist only in "
        "floating point, or fool a randomised model only sometimes, and are saved as arrays. "
        "Total calls are all that the model saw, and for the first attack of a command it includes the screening.",
        ("Attack", "Successes", "As PNG", "Only as an array", "Total calls", "Repeats that fool it, %", "Folder"),
        rows,
    )


def _easiest(records: dict[str, Record]) -> Annex:
    best: dict[int, tuple[int, str, str, str]] = {}
    for title, record in records.items():
        for outcome, cost in zip(record.outcomes, costs(record), strict=True):
            entry = (
                cost,
                title,
                outcome.file or str(outcome.image),
                record.class_names.get(outcome.label, str(outcome.label)),
            )
            if outcome.success:
                best[outcome.image] = min(entry, best.get(outcome.image, entry))
    rows = [
        (file, label, str(cost), title)
        for cost, title, file, label in sorted(best.values(), key=itemgetter(0))[:SHOWN_IMAGES]
    ]
    reading = f"At least one attack succeeded on {len(best):,} images. Each folder's images.csv lists them all."
    return Annex("The images that fell first", reading, ("Image", "Class", "Cost", "Attack"), list(rows))


def _settings(records: dict[str, Record]) -> Annex:
    rows: list[tuple[str, ...]] = [
        (title, ", ".join(f"{name}={value}" for name, value in record.experiment.settings.items()) or NOTHING)
        for title, record in records.items()
    ]
    return Annex("Settings", "", ("Attack", "Settings"), rows)
