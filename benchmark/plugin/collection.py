"""Selects cells outside a test run, by letting pytest collect them. `-k` and the options therefore mean the same."""

import io
import os
from argparse import Namespace
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.plugin.selection import cell_of
from querybench.models.errors import QuerybenchError


class _Collector:
    cells: list[Cell]
    options: Namespace

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.cells = [cell for item in session.items if (cell := cell_of(item))]
        self.options = session.config.option


def installed_cells(*, studies: bool) -> list[str]:
    """The arguments with which pytest finds the cells, whatever the current folder and its own settings are."""
    package = Path(__file__).parents[1]
    alone = ["-c", os.devnull, f"--rootdir={package}", "--noconftest", "-p", "no:cacheprovider"]
    cells = package / "studies.py" if studies else package
    return [str(cells), *alone, "-p", "querybench.benchmark.plugin", "--import-mode=importlib"]


def collect_cells(arguments: list[str], *, studies: bool) -> tuple[list[Cell], Namespace]:
    collector, errors = _Collector(), io.StringIO()
    with redirect_stdout(io.StringIO()), redirect_stderr(errors):
        status = pytest.main([*installed_cells(studies=studies), "--collect-only", *arguments], [collector])
    if status != pytest.ExitCode.OK:
        problem = errors.getvalue().rpartition("error: ")[2].removeprefix("ERROR: ").split("\n  inifile")[0].strip()
        raise QuerybenchError(problem or "No cell was selected. `querybench list cells` shows them all.")
    return collector.cells, collector.options
