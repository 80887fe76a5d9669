"""The summary's account of every cell: on what it was run, with which verdict, or that it was not."""

from collections import Counter

from querybench.benchmark.papers.catalogue import tables
from querybench.benchmark.papers.results import Result
from querybench.benchmark.reports.annex import Annex
from querybench.benchmark.reports.figures import comparison_headers, comparison_row
from querybench.benchmark.reports.sections import Section

WORDS = ("agrees", "differs", "cannot tell", "no verdict", "invalid")


def _first_results(sections: list[Section]) -> dict[tuple[str, ...], Result]:
    """For each cell, by its words, the result that its page shows first."""
    return {cell.words: result for section in reversed(sections) for cell, result in reversed(section.results.items())}


def tally(sections: dict[str, list[Section]]) -> Annex:
    counts = {}
    for name, cells in tables().items():
        results = _first_results(sections[name]).values()
        counts[name] = Counter("invalid" if result.rejected else result.verdict.word for result in results)
        counts[name].update({"cells": len(cells), "not run": len(cells) - len(results)})
    counts["all"] = sum(counts.values(), Counter[str]())
    columns = ("cells", *WORDS, "not run")
    rows = [(name, *(str(count[column]) for column in columns)) for name, count in counts.items()]
    return Annex("", "", ("Table", *map(str.capitalize, columns)), rows)


def not_run(table: str, sections: list[Section]) -> list[str]:
    done = _first_results(sections)
    return [cell.name for cell in tables()[table] if cell.words not in done]


def comparison(section: Section, *, targets: bool) -> Annex:
    """A printed page has no room for the targets."""
    headers = comparison_headers(section.cells[0]) + ("Run on",) * targets
    rows = [
        (*comparison_row(result), *[result.record.experiment.ingredients["target"].title] * targets)
        for result in section.results.values()
    ]
    return Annex("", "", headers, rows)
