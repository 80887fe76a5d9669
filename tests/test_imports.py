"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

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
