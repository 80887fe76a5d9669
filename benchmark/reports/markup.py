"""The old place of these names, until the code that imports them has moved."""

from collections.abc import Sequence

from querybench.benchmark.reports.document import Table, Text
from querybench.benchmark.reports.formats import as_csv
from querybench.benchmark.reports.formats import as_text as _as_text

__all__ = ["as_csv", "as_text"]


def as_text(headers: Sequence[Text], rows: Sequence[Sequence[Text]]) -> str:
    return _as_text(Table(headers, rows))
