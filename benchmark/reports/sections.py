"""Sorts a table's records into sections, one for each protocol. Runs that differ only in their seed are pooled."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.added import AddedCell
from querybench.benchmark.papers.catalogue import cells_by_name, recorded_cell
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.dast import DAST
from querybench.benchmark.papers.results import Result
from querybench.benchmark.papers.titles import TITLES
from querybench.benchmark.records.format import Grade, Protocol, Record
from querybench.benchmark.reports.wording import applying


@dataclass(frozen=True)
class Section:
    protocol: Protocol  # but for the seed, and with the most images that a cell has
    cells: list[Cell]  # all of the paper's table
    runs: dict[Cell, list[Result]]  # by seed. The paper's cells come first and in its order, and then the added ones.
    superseded: int  # records of the same cells on other weights, images or settings

    @cached_property
    def results(self) -> dict[Cell, Result]:
        """Of each cell's first seed. Further seeds attack the same images, so they narrow no interval."""
        return {cell: runs[0] for cell, runs in self.runs.items()}

    @property
    def records(self) -> list[Record]:
        return [result.record for runs in self.runs.values() for result in runs]

    @property
    def seeds(self) -> list[int]:
        return sorted({record.experiment.protocol.seed for record in self.records})

    @property
    def judged(self) -> list[Result]:
        return [result for result in self.results.values() if result.is_judged]

    @cached_property
    def sizes(self) -> list[int]:
        """The numbers of images that its cells were asked for."""
        return sorted({record.experiment.protocol.images for record in self.records})

    @property
    def judged_part(self) -> "Section":
        return replace(self, runs={result.cell: self.runs[result.cell] for result in self.judged})

    @property
    def _stand_ins(self) -> int:
        return sum(result.record.experiment.grade is Grade.STAND_IN for result in self.results.values())

    @property
    def heading(self) -> str:
        protocol, paper, stand_ins = self.protocol, self.cells[0].paper, self._stand_ins
        caveats = {
            "stand-ins": stand_ins == len(self.results),
            "some stand-ins": 0 < stand_ins < len(self.results),
            "not the authors' weights or images": any(result.verdict.indicative for result in self.results.values()),
            "smaller sample": self.sizes[-1] < paper.images,
            "some smaller samples": self.sizes[0] < paper.images <= self.sizes[-1],
            "cut budget": protocol.budget < self.cells[0].full_budget,
            "raised budget": protocol.budget > (paper.budget or protocol.budget),
        }
        present = ", ".join(applying(caveats))
        extent = "Partly comparable" if len(self.judged) < len(self.results) else "Comparable"
        return f"{extent if self.judged else 'Not comparable'} with the paper{f' ({present})' if present else ''}"

    @property
    def description(self) -> str:
        protocol, paper, seeds = self.protocol, self.cells[0].paper, self.seeds
        ours = f", with a budget of {protocol.budget:,} queries" if self.cells[0].full_budget > 1 else ""
        theirs = f" and {paper.budget:,} queries" if paper.budget else ""
        fewer = "Where a figure has fewer, they are the first of the same images. " * (len(self.sizes) > 1)
        mixed = ", with stand-ins where marked," * (protocol.preset == "paper" and self._stand_ins > 0)
        return (
            f"Up to {protocol.images:,} images from the {protocol.image_source}{ours}. {fewer}"
            f"The paper has {paper.images:,} images{theirs}. The {protocol.preset} preset{mixed} on "
            f"{protocol.device_kind.upper()}, with seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}."
        )


def sections_of(cells: list[Cell], records: list[Record]) -> list[Section]:
    """Sections with verdicts come first, and then those with more images and queries."""
    known = {reading for cell in cells for reading in cell.readings}
    grown = {record.grown_from for record in records}
    ours = [
        (cell, record)
        for record in records
        if (cell := recorded_cell(record)) and (cell.table == cells[0].table if cell.is_extra else cell in known)
    ]
    found = _side_by_side(ours) if cells[0].paper is DAST else grouped(ours, lambda pair: _protocol(pair[1]))
    sections = []
    for protocol, pairs in found.items():
        largest = [(cell, record) for cell, record in pairs if record.experiment.key not in grown]
        # An added row needs the paper's on the same images, even if those have grown since.
        if shown := pairs if any(cell.addition for cell, _ in largest) else largest:
            sections.append(_section(protocol, cells, shown))
    return sorted(sections, key=_fullest_first)


def _protocol(record: Record, **changes: int) -> Protocol:
    return record.experiment.protocol.model_copy(update={"seed": 0, **changes})


def _side_by_side(pairs: list[tuple[Cell, Record]]) -> dict[Protocol, list[tuple[Cell, Record]]]:
    """DaST's columns differ widely in cost, so the largest run of each cell joins the largest of all."""
    found: dict[Protocol, list[tuple[Cell, Record]]] = defaultdict(list)
    for alike in grouped(pairs, lambda pair: _protocol(pair[1], images=0)).values():
        alike.sort(key=lambda pair: pair[1].experiment.protocol.images)
        largest = {cell: _protocol(record) for cell, record in alike}
        for cell, record in alike:
            found[_protocol(alike[-1][1] if _protocol(record) == largest[cell] else record)].append((cell, record))
    return found


def _section(protocol: Protocol, cells: list[Cell], pairs: list[tuple[Cell, Record]]) -> Section:
    best_last: dict[Cell, list[Record]] = defaultdict(list)
    for cell, record in sorted(pairs, key=lambda pair: _merit(pair[1])):
        best_last[cell].append(record)
    added = sorted((cell for cell in best_last if isinstance(cell, AddedCell)), key=_place)
    runs = {
        cell: [Result.of(cell, record) for record in _by_seed(best_last[cell])]
        for cell in (*cells_by_name().values(), *added)
        if cell in best_last
    }
    return Section(protocol, cells, runs, superseded=len(pairs) - sum(map(len, runs.values())))


def _by_seed(records: list[Record]) -> list[Record]:
    """The last, and its like with other seeds."""
    alike = {each.experiment.protocol.seed: each for each in records if _unseeded(each) == _unseeded(records[-1])}
    return [alike[seed] for seed in sorted(alike)]


def _unseeded(record: Record) -> object:
    """The seed may choose the images and the starts too."""
    experiment = record.experiment
    networks = {
        role: each.deciding for role, each in experiment.ingredients.items() if role not in ("images", "starts")
    }
    return networks, experiment.settings, experiment.epsilon, experiment.attack_version, experiment.runner_version


def _place(cell: AddedCell) -> tuple[object, ...]:
    values = [(name, value if isinstance(value, int | float) else 0, str(value)) for name, value in cell.settings]
    return cell.radius or 0, [*TITLES, cell.attack].index(cell.attack), cell.attack, values, cell.name


def _merit(record: Record) -> tuple[int, int, int, datetime]:
    return -record.experiment.grade.rank, *record.recency


def _fullest_first(section: Section) -> tuple[bool, int, bool, str]:
    protocol = section.protocol
    return not section.judged, -protocol.images * protocol.budget, protocol.preset != "paper", str(protocol)
