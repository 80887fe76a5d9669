"""The rows of the claims page."""

from collections import Counter

from querybench.benchmark.analysis.arenas import Arena
from querybench.benchmark.analysis.estimates import Estimate
from querybench.benchmark.analysis.pairwise import cost_ratio, success_gain
from querybench.benchmark.papers.catalogue import cells_by_name
from querybench.benchmark.papers.claims import Claim, DastClaim
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Protocol, Record
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.figures import NOTHING, describe_threat
from querybench.benchmark.reports.layout import STAND_IN_MARK, stand_in_mark
from querybench.benchmark.reports.sections import Section

FINDINGS = ("observed", "contrary observed", "cannot tell")
MEASURES = {"cost": "Cost ratio", "success": "Gain in success, points"}


def overview(claims: list[Annex]) -> Annex:
    """A line for each claim. Each row of a claim's own table ends in its finding."""
    rows = []
    for claim in claims:
        findings = Counter(row[-1] for row in claim.rows)
        rows.append((claim.title, *(str(findings[each]) if claim.rows else "not run" for each in FINDINGS)))
    return Annex("", "", ("Claim", "Observed", "Contrary", "Cannot tell"), rows)


def describe_claims(claims: list[Annex]) -> str:
    rows = [row for claim in claims for row in claim.rows]
    stand_ins = sum(row[-3].endswith(STAND_IN_MARK) for row in rows)
    others = "All" if 0 < stand_ins == len(rows) else f"{stand_ins:,}"
    return (
        f"{sum(bool(claim.rows) for claim in claims)} of the {len(claims)} claims have been tested, in {len(rows):,} "
        f"comparisons. {others} of those ran on other models or images than the papers'."
    )


def tabulate_claim(claim: Claim, arenas: list[Arena]) -> Annex:
    """A row for each arena in which both attacks were run."""
    pairs = [(arena.usual(claim.attack), arena.usual(claim.rival)) for arena in arenas]
    rows = [_row(claim, ours, theirs) for ours, theirs in pairs if ours and theirs and _comparable(ours, theirs)]
    headers = ("Setting", "Target", "Counting", "Images", "Budget", "Run", MEASURES[claim.measure], "95 %", "Finding")
    return Annex(claim.sentence, "", headers, sorted(rows, key=lambda row: row[:3]))


def tabulate_dast_claim(claim: DastClaim, sections: list[Section]) -> Annex:
    """`sections` are those of the claim's table."""
    rows: list[tuple[str, ...]] = []
    for section in sections:
        records = {cell.words: result.record for cell, result in section.results.items()}
        for cell, result in section.results.items():
            ours = result.record
            theirs = records.get(tuple(claim.rival if w == claim.winner else w for w in cell.words))
            if claim.covers(cell) and theirs and _comparable(ours, theirs):
                gain = success_gain(ours, theirs)
                rows.append(
                    (
                        f"{cell.attack_title}, {cell.goal}",
                        ours.experiment.ingredients["target"].title,
                        str(min(len(ours.outcomes), len(theirs.outcomes))),
                        _run(ours.experiment.protocol),
                        *_judged(gain, "+.1f", ours, theirs),
                        _finding(gain, "success"),
                    )
                )
    return Annex(
        claim.sentence, "", ("Attack", "Target", "Images", "Run", MEASURES["success"], "95 %", "Finding"), rows
    )


def _comparable(first: Record, second: Record) -> bool:
    ours, theirs = first.experiment.ingredients, second.experiment.ingredients
    shared = ours.keys() & theirs.keys() - {"substitute"}
    if first.experiment.protocol.images != second.experiment.protocol.images:
        shared -= {"images"}  # The smaller run has the first of the other's, and they are paired by image.
    same = all(ours[role].checksum == theirs[role].checksum for role in shared)
    return (
        same
        and first.experiment.protocol.seed == second.experiment.protocol.seed
        and not any(outcome.rejection for record in (first, second) for outcome in record.outcomes)
    )


def _row(claim: Claim, ours: Record, theirs: Record) -> tuple[str, ...]:
    experiment, protocol = ours.experiment, ours.experiment.protocol
    estimate = (cost_ratio if claim.measure == "cost" else success_gain)(ours, theirs)
    data = protocol.image_source if protocol.on_own_model else TITLES[cells_by_name()[experiment.cell].dataset]
    return (
        f"{data}, {describe_threat(experiment)}",
        experiment.ingredients["target"].title,
        protocol.counting,
        str(len(ours.outcomes)),
        str(protocol.budget),
        _run(protocol),
        *_judged(estimate, ".2f" if claim.measure == "cost" else "+.1f", ours, theirs),
        _finding(estimate, claim.measure, claim.bound),
    )


def _run(protocol: Protocol) -> str:
    kind = "querybench attack" if protocol.on_own_model else f"{protocol.preset}, {protocol.image_source}"
    return f"{kind}, {protocol.device_kind}, seed {protocol.seed}"


def _judged(estimate: Estimate, style: str, ours: Record, theirs: Record) -> tuple[str, str]:
    interval = " to ".join(format(end, style) for end in estimate.interval) if estimate.interval else NOTHING
    return format(estimate.value, style) + (stand_in_mark(ours) or stand_in_mark(theirs)), interval


def _finding(estimate: Estimate, measure: str, bound: float = 1) -> str:
    if estimate.interval:
        low, high = estimate.interval
        holds, fails = (high < bound, low > bound) if measure == "cost" else (low > 0, high < 0)
        if holds or fails:
            return "observed" if holds else "contrary observed"
    return "cannot tell"
