"""Selects cells outside a test run, by letting pytest collect them. `-k` and the options therefore mean the same."""

import io
from argparse import Namespace
from contextlib import redirect_stderr, redirect_stdout

import pytest

from querybench.benchmark.cells import Cell
from querybench.benchmark.plugin.selection import cell_of
from querybench.models.errors import QuerybenchError


class _Collector:
    cells: list[Cell]
    options: Namespace

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.cells = [cell for item in session.items if (cell := cell_of(item))]
        self.options = session.config.option


def collect_cells(arguments: list[str], *, studies: bool) -> tuple[list[Cell], Namespace]:
    collector, errors = _Collector(), io.StringIO()
    module = "querybench.benchmark.studies" if studies else "querybench.benchmark"
    own = ["--pyargs", module, "-p", "querybench.benchmark.plugin", "--import-mode=importlib"]
    with redirect_stdout(io.StringIO()), redirect_stderr(errors):
        status = pytest.main(
            [*own, "--noconftest", "--collect-only", "-p", "no:cacheprovider", *arguments], [collector]
        )
    if status != pytest.ExitCode.OK:
        problem = errors.getvalue().rpartition("error: ")[2].removeprefix("ERROR: ").split("\n  inifile")[0].strip()
        raise QuerybenchError(problem or "No cell was selected. `querybench list cells` shows them all.")
    return collector.cells, collector.options
