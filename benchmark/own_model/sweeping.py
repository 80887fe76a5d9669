"""One command with several seeds, radii or settings."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from pydantic import JsonValue

from querybench.benchmark.engine.sweeps import values_of
from querybench.benchmark.own_model.choices import NO_RADIUS, read_threat
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.summary import Summaries, Summary
from querybench.benchmark.records.format import Record
from querybench.models.errors import QuerybenchError

Radius = float | str | None


def runs_of(
    norm: str, eps: Radius | Sequence[Radius], seeds: Iterable[int] | None, options: Options
) -> list[tuple[Radius, Options]]:
    """Each radius with each seed. All are checked before the first is paid for."""
    if isinstance(eps, str) and re.fullmatch(r"\d+,\d+", eps.strip()):
        raise QuerybenchError(f"ε = {eps} may be one radius or two. Write one as in 0.03 or 8/255, and two as 2.0,4.0.")
    radii = values_of(eps.split(",") if isinstance(eps, str) else eps)
    chosen = [options.seed] if seeds is None else values_of(seeds)
    if not chosen or not all(isinstance(seed, Integral) for seed in chosen) or (seeds is not None and options.seed):
        raise QuerybenchError("Give either one seed, or seeds as a list of whole numbers.")
    distinct = {read_threat(norm, radius, targeted=False, force=options.force).epsilon: radius for radius in radii}
    if not distinct or (len(distinct) > 1 and float("inf") in distinct):
        raise QuerybenchError(f"Give one radius or several, or else {NO_RADIUS} alone.")
    runs = [(radius, replace(options, seed=seed)) for radius in distinct.values() for seed in dict.fromkeys(chosen)]
    if len(runs) > 1 and (options.max_calls or options.dry_run):
        raise QuerybenchError("--max-calls and --dry-run are for one seed and one radius. Run those one by one.")
    return runs


def sweeps_settings(options: Options) -> bool:
    return any(len(values_of(values)) > 1 for values in (options.settings or {}).values())


@dataclass(frozen=True, kw_only=True)
class SweptSummary(Summary):
    seed: int
    epsilon: float | None
    settings: dict[str, JsonValue]


class SweptSummaries(Summaries):
    """One for each attack, seed, radius and combination of settings."""

    def __init__(self, records: Sequence[Record]) -> None:
        from querybench.benchmark.reports.sweeps import Sweep  # A single attack need not wait for it.

        named = [record for record in records if not record.experiment.follows]
        self.table = Sweep(named).table
        super().__init__(records, self.table.reading)
        self[:] = [
            SweptSummary(**vars(summary), seed=each.protocol.seed, epsilon=each.epsilon, settings=each.settings)
            for summary, each in zip(self, (record.experiment for record in named), strict=True)
        ]
