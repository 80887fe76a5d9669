"""The old place of these names, until the code that imports them has moved."""

from querybench.benchmark.reports.assessment.sweep import Sweep

__all__ = ["Sweep"]
