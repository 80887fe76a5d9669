"""A plot takes up to a second, so it is drawn only if its records have changed."""

from collections.abc import Callable, Iterable
from importlib.metadata import version

from querybench.benchmark.records.format import Record
from querybench.benchmark.records.written import Costly

DRAWN_WITH = [version(package) for package in ("querybench", "matplotlib", "pillow")]


def drawing(records: Iterable[Record], title: str, draw: Callable[[], bytes]) -> Costly:
    shown = [(record.experiment.key, record.finished_at.isoformat()) for record in records]
    return Costly(f"{DRAWN_WITH} {title} {shown}", draw)
