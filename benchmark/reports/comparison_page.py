"""The old place of these names, until the code that imports them has moved."""

from querybench.benchmark.reports.assessment.comparison import comparison_gate, comparison_object

__all__ = ["comparison_gate", "comparison_object"]
