"""Imports run one way."""

import ast
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["models", "methods", "benchmark"]


def imported_by(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, ast.ImportFrom)]
    names = {name for node in nodes for name in (node.module, *(f"{node.module}.{each.name}" for each in node.names))}
    return {tuple(name.split(".")[1:]) for name in names if name.startswith("querybench.")}


def test_no_module_imports_a_higher_package_or_through_others_itself():
    paths = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    imports = {path.relative_to(ROOT).with_suffix("").parts: imported_by(path) for path in paths}
    assert ("models", "errors") in imports["methods", "oracle"]
    for module, others in imports.items():
        assert [other for other in others if LAYERS.index(other[0]) > LAYERS.index(module[0])] == []
    TopologicalSorter(imports).prepare()


# Each package of `benchmark`, and those directly below it.
BELOW = {
    "records": [],
    "arguments": [],
    "analysis": ["records"],
    "papers": ["analysis"],
    "reports": ["papers"],
    "engine": ["records", "arguments"],
    "training": ["engine"],
    "conformance": ["engine"],
    "loading": ["training"],
    "reproduction": ["reports", "loading"],
    "assess": ["reports", "loading"],
    "api": ["assess"],
    "parallel": ["reproduction"],
    "plugin": ["parallel"],
    "doctor": ["parallel", "conformance"],
    "commands": ["plugin", "api", "conformance", "doctor"],
    "cli": ["commands"],
}


def all_below(package):
    return {package}.union(*map(all_below, BELOW[package]))


@pytest.mark.parametrize("package", BELOW)
def test_a_package_imports_only_those_below_it(package):
    paths = [*(ROOT / "benchmark" / package).rglob("*.py"), *(ROOT / "benchmark").glob(f"{package}.py")]
    assert paths or package == "doctor"
    for path in paths:
        assert {name[1] for name in imported_by(path) if name[0] == "benchmark"} <= all_below(package), path


def test_every_package_has_its_place_and_is_installed():
    folders = {path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("__init__.py")}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    assert {"querybench", *(".".join(("querybench", *folder.parts)) for folder in folders)} == set(listed)
    assert {folder.parts[1] for folder in folders if folder.parent.name == "benchmark"} <= BELOW.keys()
    assert len([path for path in (ROOT / "benchmark").glob("[!.]*") if path.is_file()]) <= 9
