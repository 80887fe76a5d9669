"""Loads the attacks that users put into a table, and names their code.

A finished cell is not run again, so a checksum covers all that can be found to decide their answers.
"""

from collections.abc import Sequence
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.format import Grade, Ingredient
from querybench.methods.attack import Attack
from querybench.methods.registry import get_attack
from querybench.models.storage import file_checksum, text_checksum
from querybench.models.user.code import names_code


def located(text: str) -> str:
    """So that another process finds the file too."""
    return str(Path(text).expanduser().absolute()) if names_code(text) else text


def code_checksum(source: str) -> str:
    """Of the file, and of all that it imports from its own folder."""
    path = Path(source.rpartition(":")[0])
    return checksum_of(_imported(path, file_checksum(path)))


@cache
def _imported(path: Path, _version: str) -> list[Path]:
    (finder := ModuleFinder([str(path.parent)], excludes=["querybench"])).run_script(str(path))
    return [Path(file) for module in finder.modules.values() if (file := vars(module)["__file__"])]


def checksum_of(files: Sequence[Path], *others: str) -> str:
    return text_checksum(*sorted(map(file_checksum, files)), *others)


def added_ingredient(source: str, checksum: str) -> Ingredient:
    name = Path(source).name if names_code(source) else source
    return Ingredient(name=name, title=name, source="added", checksum=checksum, grade=Grade.ORIGINAL)


def attack_kind(cell: Cell) -> type[Attack[Any]]:
    source = cell.attack_source
    return _loaded_attack(source, code_checksum(source)) if source else get_attack(cell.attack)


@cache
def _loaded_attack(source: str, _version: str) -> type[Attack[Any]]:
    return get_attack(source)


def code_of(cell: Cell) -> dict[str, Ingredient]:
    """The ingredient that is a user's attack, if the cell has one."""
    source = cell.attack_source
    return {"code": added_ingredient(source, code_checksum(source))} if source else {}
