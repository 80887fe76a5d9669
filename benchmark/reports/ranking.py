"""The attacks of one arena, ranked by their cost, or with no radius by the distance that they reach."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from querybench.benchmark.analysis.arenas import Arena, had_only_labels, own_networks, settings_that_differ
from querybench.benchmark.analysis.assessment import broken_by
from querybench.benchmark.analysis.distances import checkpoints, median_distance
from querybench.benchmark.analysis.estimates import mean, median, rejected_in, success_rate
from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.analysis.pairwise import cost_ratio, costs
from querybench.benchmark.records.format import CHANGED, Experiment, Ingredient, Record
from querybench.benchmark.reports.curves import STYLES, Curve, Plot, success_by_budget
from querybench.benchmark.reports.markup import Annex
from querybench.benchmark.reports.wording import (
    CHECKSUM_LENGTH,
    NOTHING,
    budget_axis,
    count,
    describe_budget,
    describe_target,
    describe_threat,
    length,
    percentage,
    with_interval,
)

COST_HEADERS = ("Success %", "Cost", "Dearer than the one above", "Avg.", "Median")
CASCADE = "cascade"
OUR_OWN = (CASCADE, "replay")  # begin the names of attacks that come from no paper
# Of a crowded arena, a plot shows the leader, the user's own attacks, and the best known of each family.
PLOTTED, LANDMARKS = 5, ("square", "simulator", "bandits", "nes", "hopskipjump", "rays", "adba", "boundary")
DISTANCE_POINTS = 60  # of a curve
LEGEND = (
    "Cost is the mean over all images, with the whole budget for each failure, so failing on hard images is no saving. "
    "It decides the rank. The average and the median are over the successes alone.",
    "With no radius, the median distance at the end of the budget decides it. An image for which no point has fooled "
    "the target yet counts as infinitely far.",
    "Brackets hold 95 % intervals. “Dearer than the one above” is a paired test on the same images.",
    "Under strict counting every image that the target sees is charged. Preparation is what an attack needed before "
    "its first image, and is not in its cost. A pass is one image through one network.",
    "Settings are the authors', suited to the radius and the size of the images by a fixed rule, or the user's. "
    "querybench tunes none to a target. Rankings change with the target.",
)


@dataclass(frozen=True)
class Ranking:
    arena: Arena

    @cached_property
    def entries(self) -> dict[str, Record]:
        """By a title that tells them apart. The best is first, and those that get no rank are last."""
        ranked = sorted(
            self.arena.records, key=lambda each: (not self.arena.is_whole(each), self._price(each), each.experiment.key)
        )
        titles = [self._title(record) + self._values(record) for record in ranked]
        return {
            _told_apart(title, record.experiment) if titles.count(title) > 1 else title: record
            for title, record in zip(titles, ranked, strict=True)
        }

    @property
    def budget(self) -> int:
        return self.arena.experiment.protocol.budget

    @property
    def has_radius(self) -> bool:
        return self.arena.experiment.epsilon is not None

    @property
    def mark(self) -> str:
        """For the names of its files."""
        return hashlib.sha256(self.arena.identity.encode()).hexdigest()[:8]

    @property
    def heading(self) -> str:
        experiment, labels = self.arena.experiment, ", labels only" * had_only_labels(self.arena.records[-1])
        return f"{describe_target(experiment.ingredients['target'])}{labels}: {describe_threat(experiment)}"

    @property
    def description(self) -> str:
        protocol = self.arena.experiment.protocol
        source = protocol.image_source if protocol.on_own_model else f"the {protocol.image_source}"
        return (
            f"{self.arena.images:,} images from {source}, a budget of {describe_budget(self.arena.experiment)}, "
            f"{protocol.counting} counting, seed {protocol.seed}, on {protocol.device_kind.upper()}."
        )

    @cached_property
    def table(self) -> Annex:
        rows, above = [], None
        for rank, (title, record) in enumerate(self.entries.items(), 1):
            whole, rejected = self.arena.is_whole(record), len(rejected_in(record))
            figures = self._costs(record, above if whole else None) if self.has_radius else self._distances(record)
            rows.append(
                (
                    str(rank) if whole else NOTHING,
                    title + (f": {rejected:,} FAILED VERIFICATION" if rejected else ""),
                    *figures,
                    _whose_settings(record.experiment),
                    "; ".join(map(_preparation, own_networks(record).values())) or "none",
                )
            )
            above = record
        distances = (f"Median distance, {calls:,} calls" for calls in checkpoints(self.budget))
        headers = "Rank", "Attack", *(COST_HEADERS if self.has_radius else distances), "Settings", "Preparation"
        return Annex("The attacks", self.description, headers, rows)

    @property
    def leaders(self) -> str:
        names = [title for title, record in self.entries.items() if self.arena.is_whole(record)]
        return ", then ".join(names[:3]) or "no run has finished"

    @property
    def halves(self) -> tuple[Annex, Annex]:
        """The table in two that fit a page: what decides the rank, and the rest."""
        headers, rows, cut = self.table.headers, self.table.rows, -4 if self.has_radius else -2
        needs = [", ".join(own_networks(record)).replace("_", " ") or NOTHING for record in self.entries.values()]
        first = [(*row[:cut], roles) for row, roles in zip(rows, needs, strict=True)]
        rest = [(row[1], *row[cut:]) for row in rows]
        return (
            Annex("", self.description, (*headers[:cut], "Needs"), first),
            Annex("More on each attack", "", ("Attack", *headers[cut:]), rest),
        )

    @property
    def stages(self) -> Annex:
        rows: list[tuple[str, ...]] = []
        for title, record in self.entries.items():
            spent, staged = costs(record), (each for each in record.outcomes if each.success and each.stage)
            for stage, its in sorted(grouped(staged, lambda each: str(each.stage)).items(), key=lambda at: -len(at[1])):
                rows.append((title, stage, f"{len(its):,}", count(median([spent[each.image] for each in its]).value)))
        return Annex("Which stage broke the images", "", ("Attack", "Stage", "Images", "Median cost"), rows)

    @property
    def ingredients(self) -> Annex:
        rows = {
            (role.replace("_", " "), each.title, each.name, each.checksum[:CHECKSUM_LENGTH])
            for record in self.arena.records
            for role, each in record.experiment.ingredients.items()
        }
        return Annex("What was run", "", ("Role", "Used", "Name", "Checksum"), sorted(rows))

    @property
    def plot(self) -> Plot:
        whole = [(title, record) for title, record in self.entries.items() if self.arena.is_whole(record)]
        by_prominence = sorted(enumerate(whole, 1), key=lambda each: _prominence(each[0], each[1][1]))
        shown = sorted(by_prominence[:PLOTTED] if len(whole) > len(STYLES) else by_prominence)
        curves = {
            f"{rank}. {title}{'*' * bool(own_networks(record))}": self._curve(record) for rank, (title, record) in shown
        }
        notes = [f"Numbers are ranks among {len(whole)} attacks."] * (len(shown) < len(whole))
        notes += ["* Has networks of its own."] * any(name.endswith("*") for name in curves)
        if self.has_radius:
            return Plot(budget_axis(self.arena.experiment), "Success %", self.budget, curves, note=" ".join(notes))
        return Plot("Calls", "Median distance", self.budget, curves, of_distances=True, note=" ".join(notes))

    def _price(self, record: Record) -> list[float]:
        if self.has_radius:
            return [sum(costs(record).values())]
        return [median_distance([record], calls).value for calls in reversed(checkpoints(self.budget))]

    def _title(self, record: Record) -> str:
        title = record.experiment.attack
        if title == CASCADE and not own_networks(record):
            title += " without surrogates"
        if record.is_partial:
            return f"{title}, UNFINISHED"
        return title if self.arena.is_whole(record) else f"{title}, on the {len(record.outcomes):,} that others left"

    def _values(self, record: Record) -> str:
        """Of the settings that tell it from other runs of the same attack."""
        ours = record.experiment
        names = settings_that_differ(
            [each.experiment for each in self.arena.records if each.experiment.attack == ours.attack]
        )
        return "".join(f", {name} = {ours.settings[name]}" for name in names)

    def _costs(self, record: Record, above: Record | None) -> tuple[str, ...]:
        successes, spent = list(broken_by([record]).values()), costs(record)
        if record.is_partial:
            return f"at least {percentage(100 * len(successes) / len(record.outcomes))}", *[NOTHING] * 4
        return (
            with_interval(success_rate(len(successes), len(record.outcomes)), percentage),
            with_interval(mean(list(spent.values())), lambda cost: count(min(cost, self.budget))),
            NOTHING if not above else "yes" if cost_ratio(spent, costs(above)).is_above(1) else "cannot tell",
            *(with_interval(measure(successes), count) if successes else NOTHING for measure in (mean, median)),
        )

    def _distances(self, record: Record) -> tuple[str, ...]:
        medians = (with_interval(median_distance([record], calls), length) for calls in checkpoints(self.budget))
        return tuple(NOTHING if record.is_partial else each for each in medians)

    def _curve(self, record: Record) -> Curve:
        if self.has_radius:
            return success_by_budget(broken_by([record]).values(), len(record.outcomes), self.budget)
        places = sorted({round(self.budget ** (step / DISTANCE_POINTS)) for step in range(DISTANCE_POINTS + 1)})
        return places, [median_distance([record], calls).value for calls in places]


def _prominence(rank: int, record: Record) -> tuple[bool, bool, int]:
    attack = record.experiment.attack
    return rank > 1, "code" not in record.experiment.ingredients, [*LANDMARKS, attack].index(attack)


def _told_apart(title: str, experiment: Experiment) -> str:
    code = experiment.ingredients.get("code")
    return f"{title} ({f'{code.name}, ' if code else ''}{experiment.key[-6:]})"


def _whose_settings(experiment: Experiment) -> str:
    if experiment.cell.endswith(CHANGED) or "code" in experiment.ingredients:
        return "the user's"
    if experiment.attack.startswith(OUR_OWN):
        return "querybench's"
    return "the authors'" if experiment.has_published_settings else "suited to the images"


def _preparation(network: Ingredient) -> str:
    cost = f"{network.history.calls:,} calls to the target" if network.history else "no call to the target"
    return f"{network.title}: {network.preparation or 'trained elsewhere'}, {cost}"
