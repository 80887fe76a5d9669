"""The rows of the claims page."""

from dataclasses import dataclass, replace

from querybench.benchmark.catalogue import tables
from querybench.benchmark.cells import TITLES, Cell
from querybench.benchmark.claims import Claim, DastClaim, claim_cells
from querybench.benchmark.estimates import Estimate
from querybench.benchmark.pairwise import cost_ratio, success_gain
from querybench.benchmark.records import Protocol, Record
from querybench.benchmark.reports.figures import NOTHING
from querybench.benchmark.reports.layout import stand_in_mark
from querybench.benchmark.reports.sections import Section, sections_of
from querybench.benchmark.results import Result

MEASURES = {"cost": "Cost ratio", "success": "Gain in success, points"}


@dataclass(frozen=True)
class ClaimTable:
    sentence: str
    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]


def claim_sections(records: list[Record]) -> list[Section]:
    # Table 2 repeats one cell of Table 3, and either record will do.
    return sections_of(list(dict.fromkeys([*tables()["table2"], *claim_cells()])), records)


def tabulate_claim(claim: Claim, sections: list[Section]) -> ClaimTable:
    """A row for each setting and protocol in which both attacks were run."""
    rows = []
    for section in sections:
        results = {_setting(cell): result for cell, result in section.results.items() if not cell.as_released}
        for cell, result in results.items():
            rival = results.get(replace(cell, attack=claim.rival))
            if cell.attack == claim.attack and rival and _comparable(result, rival):
                rows.append(_row(claim, result, rival))
    headers = ("Setting", "Target", "Counting", "Images", "Budget", "Run", MEASURES[claim.measure], "95 %", "Finding")
    return ClaimTable(claim.sentence, headers, sorted(rows, key=lambda row: row[:2]))


def tabulate_dast_claim(claim: DastClaim, records: list[Record]) -> ClaimTable:
    rows: list[tuple[str, ...]] = []
    for section in sections_of(tables()[claim.table], records):
        results = {cell.words: result for cell, result in section.results.items()}
        for words, result in results.items():
            rival = results.get(tuple(claim.rival if word == claim.winner else word for word in words))
            if claim.covers(result.cell) and rival and _comparable(result, rival):
                gain, protocol = success_gain(result.record, rival.record), section.protocol
                rows.append(
                    (
                        f"{result.cell.attack_title}, {result.cell.goal}",
                        result.record.experiment.ingredients["target"].title,
                        str(result.figures.images),
                        _run(protocol),
                        *_judged(gain, "+.1f", result, rival),
                        _finding(gain, "success"),
                    )
                )
    return ClaimTable(
        claim.sentence, ("Attack", "Target", "Images", "Run", MEASURES["success"], "95 %", "Finding"), rows
    )


def _setting(cell: Cell) -> Cell:
    return replace(cell, table="", published=None)


def _comparable(first: Result, second: Result) -> bool:
    ours, theirs = first.record.experiment.ingredients, second.record.experiment.ingredients
    same = all(ours[role].checksum == theirs[role].checksum for role in ours.keys() & theirs.keys() - {"substitute"})
    return same and not first.rejected and not second.rejected


def _row(claim: Claim, result: Result, rival: Result) -> tuple[str, ...]:
    cell, experiment = result.cell, result.record.experiment
    protocol = experiment.protocol
    estimate = (cost_ratio if claim.measure == "cost" else success_gain)(result.record, rival.record)
    return (
        f"{TITLES[cell.dataset]}, {TITLES[cell.norm]}, {cell.goal}",
        experiment.ingredients["target"].title,
        protocol.counting,
        str(result.figures.images),
        str(protocol.budget),
        _run(protocol),
        *_judged(estimate, ".2f" if claim.measure == "cost" else "+.1f", result, rival),
        _finding(estimate, claim.measure, claim.bound),
    )


def _run(protocol: Protocol) -> str:
    return f"{protocol.preset}, {protocol.image_source}, {protocol.device_kind}, seed {protocol.seed}"


def _judged(estimate: Estimate, style: str, result: Result, rival: Result) -> tuple[str, str]:
    interval = " to ".join(format(end, style) for end in estimate.interval) if estimate.interval else NOTHING
    return format(estimate.value, style) + (stand_in_mark(result) or stand_in_mark(rival)), interval


def _finding(estimate: Estimate, measure: str, bound: float = 1) -> str:
    if estimate.interval:
        low, high = estimate.interval
        holds, fails = (high < bound, low > bound) if measure == "cost" else (low > 0, high < 0)
        if holds or fails:
            return "observed" if holds else "contrary observed"
    return "cannot tell"
