"""Groups records by target, images, threat and budget. Attacks can be compared within a group, and never across."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from querybench.benchmark.analysis.assessment import attacked_by
from querybench.benchmark.records.format import Experiment, Ingredient, Record

SHARED_ROLES = ("target", "images")


@dataclass(frozen=True)
class LeaderboardGroup:
    identity: str
    records: list[Record]  # for each attack, its settings and its own networks, the latest; the very latest is last

    @property
    def experiment(self) -> Experiment:
        """For what all of them share."""
        return self.records[-1].experiment

    @cached_property
    def images(self) -> int:
        return len(attacked_by(self.records))

    def is_whole(self, record: Record) -> bool:
        """Whether it took every image to its end. Only such records can be set against each other."""
        return len(record.outcomes) == self.images and not record.is_partial

    def usual(self, attack: str) -> Record | None:
        """The latest record of an attack with its published settings."""
        found = [record for record in self.records if record.experiment.attack == attack and self.is_whole(record)]
        return next((record for record in reversed(found) if record.experiment.has_published_settings), None)


def shared_checksums(experiment: Experiment) -> tuple[str, ...]:
    return tuple(each.checksum for role in SHARED_ROLES if (each := experiment.ingredients.get(role)))


def own_networks(record: Record) -> dict[str, Ingredient]:
    ingredients = record.experiment.ingredients
    return {role: each for role, each in ingredients.items() if role not in (*SHARED_ROLES, "starts", "code")}


def leaderboard_groups(records: Iterable[Record], latest: Collection[str] = ()) -> list[LeaderboardGroup]:
    """Those with more images and queries come first. The keys in `latest` count as such, whatever the dates."""
    groups: dict[str, dict[str, Record]] = {}
    for record in sorted(records, key=lambda each: (each.experiment.key in latest, *each.recency, each.experiment.key)):
        experiment = record.experiment
        protocol = record.experiment.protocol
        shared = list(shared_checksums(experiment))
        threat: tuple[object, ...] = experiment.norm, experiment.goal, experiment.epsilon
        threat += (experiment.aims,) if experiment.aims else ()
        rules = protocol.budget, protocol.counting, protocol.seed, protocol.device_kind
        entries = groups.setdefault(repr((experiment.ingredients["target"].name, shared, threat, *rules)), {})
        networks = [each.checksum for each in own_networks(record).values()]
        file = code.name if (code := experiment.ingredients.get("code")) else None
        extent = experiment.follows, record.is_partial
        entries[repr((experiment.attack, file, sorted(experiment.settings.items()), networks, extent))] = record
    found = [
        LeaderboardGroup(
            identity, sorted(entries.values(), key=lambda each: (each.experiment.key in latest, each.finished_at))
        )
        for identity, entries in sorted(groups.items())
    ]
    return sorted(found, key=lambda group: -group.images * group.experiment.protocol.budget)


def settings_that_differ(experiments: list[Experiment]) -> list[str]:
    shared = [name for name in experiments[0].settings if all(name in each.settings for each in experiments)]
    return [name for name in shared if len({str(each.settings[name]) for each in experiments}) > 1]
