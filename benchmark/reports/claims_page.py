"""The page that tests the papers' comparative claims."""

from collections import Counter

from querybench.benchmark.analysis.arenas import Arena, arenas_of
from querybench.benchmark.analysis.estimates import rejected_in
from querybench.benchmark.analysis.pairwise import cost_ratio, costs, success_gain
from querybench.benchmark.papers.catalogue import cells_by_name, is_ranked
from querybench.benchmark.papers.cell import SIMULATOR_PAPER
from querybench.benchmark.papers.claims import DAST_CLAIMS, PUBLISHED_CLAIMS, SOURCES_OF_THE_SAVING, Claim, DastClaim
from querybench.benchmark.papers.dast import DAST
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Record
from querybench.benchmark.reports.layout import STAND_IN_MARK, stand_in_mark
from querybench.benchmark.reports.markup import MARKDOWN, Annex
from querybench.benchmark.reports.sections import Section
from querybench.benchmark.reports.wording import describe_interval, describe_threat

FINDINGS = ("observed", "contrary observed", "cannot tell")
MEASURES = {"cost": "Cost ratio", "success": "Gain in success, points"}


def claims_page(records: list[Record], sections: dict[str, list[Section]], ablation_plots: list[str]) -> str:
    arenas = arenas_of(filter(is_ranked, records))
    groups = {
        "What the paper says of the Simulator Attack": [tabulate_claim(claim, arenas) for claim in PUBLISHED_CLAIMS],
        "Where its saving comes from": [tabulate_claim(claim, arenas) for claim in SOURCES_OF_THE_SAVING],
        "What the paper says of DaST": [tabulate_dast_claim(claim, sections[claim.table]) for claim in DAST_CLAIMS],
    }
    return MARKDOWN.render(
        "claims",
        papers=(SIMULATOR_PAPER.title, DAST.title),
        opening=_opening([claim for claims in groups.values() for claim in claims]),
        groups=groups,
        overview=_overview,
        ablation_plots=ablation_plots,
    )


def _overview(claims: list[Annex]) -> Annex:
    """A line for each claim. Each row of a claim's own table ends in its finding."""
    rows = []
    for claim in claims:
        findings = Counter(row[-1] for row in claim.rows)
        rows.append((claim.title, *(str(findings[each]) if claim.rows else "not run" for each in FINDINGS)))
    return Annex("", "", ("Claim", "Observed", "Contrary", "Cannot tell"), rows)


def _opening(claims: list[Annex]) -> str:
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
                target, images = ours.experiment.ingredients["target"], min(len(ours.outcomes), len(theirs.outcomes))
                rows.append((f"{cell.attack_title}, {cell.goal}", target.title, str(images), *_tested(ours, theirs)))
    headers = "Attack", "Target", "Images", "Run", MEASURES["success"], "95 %", "Finding"
    return Annex(claim.sentence, "", headers, rows)


def _comparable(first: Record, second: Record) -> bool:
    ours, theirs = first.experiment.ingredients, second.experiment.ingredients
    shared = ours.keys() & theirs.keys() - {"substitute"}
    if first.experiment.protocol.images != second.experiment.protocol.images:
        shared -= {"images"}  # The smaller run has the first of the other's, and they are paired by image.
    same = all(ours[role].checksum == theirs[role].checksum for role in shared)
    return same and first.experiment.protocol.seed == second.experiment.protocol.seed and not rejected_in(first, second)


def _row(claim: Claim, ours: Record, theirs: Record) -> tuple[str, ...]:
    experiment, protocol = ours.experiment, ours.experiment.protocol
    data = protocol.image_source if protocol.on_own_model else TITLES[cells_by_name()[experiment.cell].dataset]
    return (
        f"{data}, {describe_threat(experiment)}",
        experiment.ingredients["target"].title,
        protocol.counting,
        str(len(ours.outcomes)),
        str(protocol.budget),
        *_tested(ours, theirs, claim.measure, claim.bound),
    )


def _tested(ours: Record, theirs: Record, measure: str = "success", bound: float = 1) -> tuple[str, str, str, str]:
    """The run, the figure, its interval and the finding."""
    if measure == "cost":
        estimate, write = cost_ratio(costs(ours), costs(theirs)), "{:.2f}".format
        holds, fails = estimate.is_below(bound), estimate.is_above(bound)
    else:
        estimate, write = success_gain(ours, theirs), "{:+.1f}".format
        holds, fails = estimate.is_above(0), estimate.is_below(0)
    protocol = ours.experiment.protocol
    kind = "querybench attack" if protocol.on_own_model else f"{protocol.preset}, {protocol.image_source}"
    return (
        f"{kind}, {protocol.device_kind}, seed {protocol.seed}",
        write(estimate.value) + (stand_in_mark(ours) or stand_in_mark(theirs)),
        describe_interval(estimate, write),
        "observed" if holds else "contrary observed" if fails else "cannot tell",
    )
