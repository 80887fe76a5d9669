"""The old place of these names, until the code that imports them has moved."""

from querybench.benchmark.reports.plots import Plot as Drawing

__all__ = ["Drawing"]
