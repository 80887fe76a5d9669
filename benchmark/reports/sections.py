"""The old place of these names, until the code that imports them has moved."""

from querybench.benchmark.reports.tables.results import result_sets as sections_of

__all__ = ["sections_of"]
