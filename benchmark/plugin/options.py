"""The plugin's command-line options, and how a mistake in them is told."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from querybench.benchmark.arguments import listed, positive_integer, radii, seeds, setting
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
    add(
        "--preset",
        type=str.lower,
        choices=["quick", "paper", "mixed"],
        help="Default: paper if there is a CUDA GPU and all that the cells need is on disk, otherwise quick. "
        "mixed is paper, with a stand-in for each network that would need training.",
    )
    add(
        "--images",
        type=positive_integer,
        metavar="N",
        help="Attack the first N images that each target gets right. Default: the paper's number, or a few for quick.",
    )
    add(
        "--max-queries",
        type=positive_integer,
        metavar="N",
        help="The budget for each image. Default: 10000, or for quick 1000 (2000 if targeted).",
    )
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
    add("--dry-run", action="store_true", help="Run nothing, and show the hours that each cell would take.")
    add("--seed", type=int, default=0, metavar="N", help="The seed of every random draw. Default: 0.")
    add(
        "--seeds",
        type=seeds,
        default=[],
        metavar="N,N",
        help="Run each cell with each. The pages give mean and spread.",
    )
    several = partial(add, action="extend", type=listed, default=[])
    several("--attack", metavar="NAMES", help="Add a row for each of these attacks, by name or as file.py:Class.")
    several("--model", metavar="MODELS", help="Add a column for each: file.py:build, or a registered classifier.")
    several(
        "--backbone",
        metavar="NAMES",
        help=f"The classifiers behind Table 5's two purifiers, among {', '.join(BACKBONES)}. Default: resnet50.",
    )
    several("--eps", type=radii, metavar="A,B", help="Run every row at these radii too, as in 4/255,16/255.")
    several(
        "--set",
        action="append",
        type=setting,
        metavar="NAME=A,B",
        help="A row for each value of a setting: of the --attack, or without that of the selected attacks.",
    )
    add("--device", help="cpu, cuda or cuda:N. Default: cuda if there is one.")
    add(
        "--batch-size",
        type=positive_integer,
        metavar="N",
        help="Images attacked at once, and images in one forward pass. Default: chosen for the device.",
    )
    add(
        "--threads",
        type=positive_integer,
        metavar="N",
        help="PyTorch's threads for each cell. They change the rounding. Default: 1 on a CPU.",
    )
    add(
        "--precision",
        choices=["float32", "bfloat16", "float16"],
        default="float32",
        help="Of the target. Anything less is faster on a GPU, changes the figures, and makes a cell a stand-in.",
    )
    add(
        "--runtime",
        type=str.lower,
        choices=["auto", "torch"],
        default="auto",
        help="On a CPU, auto runs the target through onnxruntime, and torch leaves it to PyTorch. Default: auto.",
    )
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
