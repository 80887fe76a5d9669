"""The plugin's options, and how a mistake in them is told. Those that say how a cell is run are in `RunSpec`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from querybench.benchmark.arguments import listed, positive_integer, radii
from querybench.benchmark.engine.spec import add_flags
from querybench.benchmark.papers.cell import BACKBONES
from querybench.models.errors import USER_ERRORS, explain


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except USER_ERRORS as error:
        raise pytest.UsageError(explain(error)) from error


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("querybench", "cells of the published tables").addoption
    add_flags(add, "run", defaults={"preset": None, "seeds": [], "settings": []})
    add(
        "--to-median",
        action="store_true",
        help="Stop each attack at its cell's published median, and test that one point. It costs far less.",
    )
    add(
        "--minutes",
        type=positive_integer,
        metavar="N",
        help="Get the most cells that can be compared with the paper from so much time, short trainings included.",
    )
    several = partial(add, action="extend", type=listed, default=[])
    several("--attack", metavar="NAMES", help="Add a row for each of these attacks, by name or as file.py:Class.")
    several("--model", metavar="MODELS", help="Add a column for each: file.py:build, a model's file or a name.")
    several(
        "--backbone",
        metavar="NAMES",
        help=f"The classifiers behind Table 5's two purifiers, among {', '.join(BACKBONES)}. Default: resnet50.",
    )
    several("--eps", type=radii, metavar="A,B", help="Run every row at these radii too, as in 4/255,16/255.")
    add(
        "--reports",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="Where records and tables go. Default: reports.",
    )
    add(
        "--as-released",
        action="store_true",
        help="Freeze the Simulator, as the released code does. The tables show the result as a second row.",
    )
    add(
        "--fail-indicative",
        action="store_true",
        help="Also fail a cell that differs on 'same architecture' weights, and not only on the authors' own.",
    )
