"""A user's file gets its own neighbours, and is known by all the code that it loads."""

import importlib
import sys
from pathlib import Path

import pytest

from querybench.models.loading.code import code_checksums, load_named

# How an entry file may come by `VALUE`, and the file that has it.
IMPORTS = {
    "a neighbour": ("from own_net import VALUE", "own_net.py"),
    "a plain folder": ("from own_parts.net import VALUE", "own_parts/net.py"),
    "by a computed name": ("import importlib\nVALUE = importlib.import_module('own_' + 'net').VALUE", "own_net.py"),
    "another folder": (
        "import pathlib, sys\nsys.path.append(str(pathlib.Path(__file__).parent / 'src'))\nfrom own_net import VALUE",
        "src/own_net.py",
    ),
}


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def checkout(name, entry, file, value):
    Path(name, file).parent.mkdir(parents=True, exist_ok=True)
    Path(name, file).write_text(f"VALUE = {value}")
    Path(name, "entry.py").write_text(entry)
    return f"{name}/entry.py"


@pytest.mark.parametrize(("entry", "file"), IMPORTS.values(), ids=IMPORTS)
def test_each_checkout_gets_its_own_modules_and_checksums(entry, file):
    versions = [("old", 1), ("new", 2), ("old", 1), ("old", 3)]
    loaded = [load_named(f"{checkout(name, entry, file, value)}:VALUE") for name, value in versions]
    assert [code.value for code in loaded] == [1, 2, 1, 3]
    assert loaded[0].checksums == loaded[2].checksums
    assert len({tuple(code.checksums) for code in loaded}) == 3


def test_a_module_of_the_callers_does_not_stand_in_for_a_neighbour():
    Path("own_net.py").write_text("VALUE = 1")
    importlib.invalidate_caches()
    importlib.import_module("own_net")
    assert load_named(f"{checkout('new', *IMPORTS['a neighbour'], 2)}:VALUE").value == 2


def test_code_that_is_imported_on_first_use_counts_also_for_a_class_given_from_python():
    Path("own_attack.py").write_text("def step():\n    import own_helper")
    importlib.invalidate_caches()
    module, found = importlib.import_module("own_attack"), []
    for value in (1, 2):
        Path("own_helper.py").write_text(f"VALUE = {value}")
        found.append(code_checksums(module))
    assert found[0] != found[1]
