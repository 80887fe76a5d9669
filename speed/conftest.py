"""Shared targets, and the table of ratios that ends a run. Nothing here passes or fails on a time."""

import pytest
import torch
from tabulate import tabulate

from querybench.benchmark.engine.devices import choose_device, describe_environment
from speed.bench import Bench

FINDINGS = pytest.StashKey[dict[str, list[dict]]]()


@pytest.fixture(scope="session")
def bench(pytestconfig):
    return Bench(choose_device(pytestconfig.option.device), pytestconfig.option.images)


@pytest.fixture
def once(benchmark):
    """Time one run with pytest-benchmark, and return its result and its seconds."""

    def run(function, *arguments):
        return benchmark.pedantic(function, arguments, rounds=1, iterations=1), benchmark.stats["min"]

    return run


@pytest.fixture
def note(pytestconfig, benchmark):
    def add(table, row):
        benchmark.extra_info.update(row)
        pytestconfig.stash.setdefault(FINDINGS, {}).setdefault(table, []).append(row)

    return add


def pytest_terminal_summary(terminalreporter, config):
    hardware = describe_environment(choose_device(config.option.device), 0).device
    for title, rows in config.stash.get(FINDINGS, {}).items():
        terminalreporter.write_sep("=", f"{title} ({hardware}, torch {torch.__version__})")
        terminalreporter.write_line(tabulate(rows, "keys", "github", floatfmt=".2f"))
