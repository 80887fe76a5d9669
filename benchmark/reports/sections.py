"""Sorts a table's records into sections, one for each protocol."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.records.format import Grade, Protocol, Record


@dataclass(frozen=True)
class Section:
    protocol: Protocol
    cells: list[Cell]  # all of the table's
    results: dict[Cell, Result]  # in the paper's order
    superseded: int  # records of the same cells on other weights, images or settings

    @property
    def records(self) -> list[Record]:
        return [result.record for result in self.results.values()]

    @property
    def judged(self) -> list[Result]:
        return [
            result
            for result in self.results.values()
            if result.verdict.word != "no verdict" and result.verdict.comparisons
        ]

    @property
    def heading(self) -> str:
        protocol, paper = self.protocol, self.cells[0].paper
        stand_ins = sum(result.record.experiment.grade is Grade.STAND_IN for result in self.results.values())
        caveats = {
            "stand-ins": stand_ins == len(self.results),
            "some stand-ins": 0 < stand_ins < len(self.results),
            "not the authors' weights or images": any(result.verdict.indicative for result in self.results.values()),
            "smaller sample": protocol.images < paper.images,
            "cut budget": protocol.budget < self.cells[0].full_budget,
            "raised budget": protocol.budget > (paper.budget or protocol.budget),
        }
        present = ", ".join(caveat for caveat, applies in caveats.items() if applies)
        warning = "" if self.judged else ": not comparable with the paper"
        return f"{protocol.preset.capitalize()} preset{f' ({present})' if present else ''}{warning}"

    @property
    def description(self) -> str:
        protocol, paper = self.protocol, self.cells[0].paper
        budget = f"{paper.budget:,} queries" if paper.budget else "states no budget"
        verdicts = Counter(map(_kind_of_verdict, self.results.values()))
        return (
            f"Up to {protocol.images:,} images from the {protocol.image_source}, a budget of {protocol.budget:,} "
            f"queries, {protocol.counting} counting, seed {protocol.seed}, on {protocol.device_kind.upper()}. "
            f"The paper has {paper.images:,} images and {budget}. "
            f"Cells run: {len({cell.words for cell in self.results})} of {len(self.cells)} "
            f"({'; '.join(f'{word}: {number}' for word, number in sorted(verdicts.items()))})."
        )


def sections_of(cells: list[Cell], records: list[Record]) -> list[Section]:
    """Sections with verdicts come first, and then those with more images and queries."""
    names = {reading.name for cell in cells for reading in cell.readings}
    grown = {record.grown_from for record in records}
    by_protocol: dict[Protocol, list[Record]] = {}
    for record in records:
        if record.experiment.cell in names and record.experiment.key not in grown:
            by_protocol.setdefault(record.experiment.protocol, []).append(record)
    sections = [_section(protocol, cells, group) for protocol, group in by_protocol.items()]
    return sorted(sections, key=_fullest_first)


def _section(protocol: Protocol, cells: list[Cell], records: list[Record]) -> Section:
    best_last = sorted(records, key=_merit)
    best = {record.experiment.cell: record for record in best_last}
    readings = [reading for cell in cells for reading in cell.readings]
    results = {cell: Result.of(cell, best[cell.name]) for cell in readings if cell.name in best}
    return Section(protocol, cells, results, superseded=len(records) - len(results))


def _merit(record: Record) -> tuple[int, int, int, datetime]:
    return -record.experiment.grade.rank, *record.recency


def _kind_of_verdict(result: Result) -> str:
    if result.rejected:
        return "invalid"
    return f"{result.verdict.word}, indicative" if result.verdict.indicative else result.verdict.word


def _fullest_first(section: Section) -> tuple[bool, int, bool, str]:
    protocol = section.protocol
    return not section.judged, -protocol.images * protocol.budget, protocol.preset != "paper", str(protocol)
