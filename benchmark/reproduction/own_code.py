"""Loads the attacks that users put into a table, and names their code.

A finished cell is not run again, so a checksum covers all that can be found to decide their answers.
"""

from functools import cache
from pathlib import Path
from typing import Any

from querybench.benchmark.loading.forms import names_a_path
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.records.format import Grade, Ingredient
from querybench.methods.attack import Attack
from querybench.methods.registry import adopt, all_attacks, get_attack
from querybench.models.loading.code import load_named
from querybench.models.storage import file_checksum, text_checksum


def located(text: str) -> str:
    """So that another process finds the file too."""
    return str(Path(text).expanduser().absolute()) if names_a_path(text) else text


def added_ingredient(name: str, checksum: str) -> Ingredient:
    return Ingredient(name=name, title=name, source="added", checksum=checksum, grade=Grade.ORIGINAL)


def attack_kind(cell: Cell) -> type[Attack[Any]]:
    return _own_attack(cell.attack_source)[0] if cell.attack_source else get_attack(cell.attack)


def code_of(cell: Cell) -> dict[str, Ingredient]:
    """The ingredient that is a user's attack, if the cell has one."""
    source = cell.attack_source
    return {"code": added_ingredient(Path(source).name, _own_attack(source)[1])} if source else {}


def _own_attack(source: str) -> tuple[type[Attack[Any]], str]:
    return _loaded_attack(source, file_checksum(Path(source.rpartition(":")[0])))


@cache
def _loaded_attack(source: str, _version: str) -> tuple[type[Attack[Any]], str]:
    all_attacks()  # so that it cannot take the name of one of ours
    code = load_named(source)
    return adopt(code.value, source), text_checksum(*code.checksums)
