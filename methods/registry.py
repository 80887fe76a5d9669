"""The attacks, by name. Every module in `attacks` is imported, so adding an attack touches one file."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from querybench.methods import attacks
from querybench.methods.attack import Attack
from querybench.models.errors import QuerybenchError, unknown_name

AttackT = TypeVar("AttackT", bound=type[Attack[Any]])

_ATTACKS: dict[str, type[Attack[Any]]] = {}


def register_attack(name: str) -> Callable[[AttackT], AttackT]:
    def register(attack: AttackT) -> AttackT:
        if _ATTACKS.setdefault(name, attack) is not attack:
            raise QuerybenchError(f"An attack named {name!r} is already registered. Choose another name.")
        attack.name = name
        return attack

    return register


@cache
def _import_attacks() -> None:
    for module in pkgutil.iter_modules(attacks.__path__):
        importlib.import_module(f"{attacks.__name__}.{module.name}")


def all_attacks() -> dict[str, type[Attack[Any]]]:
    _import_attacks()
    return dict(sorted(_ATTACKS.items()))


def get_attack(name: str) -> type[Attack[Any]]:
    if name not in (known := all_attacks()):
        raise unknown_name("attack", name, known, "`querybench list attacks` shows them all.")
    return known[name]
