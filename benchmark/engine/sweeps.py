"""`--set`: every combination of the values that were given for the attacks' settings."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from itertools import product
from typing import Any

from querybench.benchmark.arguments import read_number
from querybench.methods.attack import Attack
from querybench.models.errors import QuerybenchError, unknown_name

Sweep = Mapping[str, object]  # a value or several for each setting, which may be text as it was typed


def values_of(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def check_sweep(sweep: Sweep, attacks: Collection[Attack[Any]]) -> None:
    known = list(dict.fromkeys(name for attack in attacks for name in asdict(attack)))
    if unknown := [name for name in sweep if name not in known]:
        owners = " and ".join(dict.fromkeys(attack.name for attack in attacks))
        raise unknown_name("setting", unknown[0], known, f"Those of {owners} are: {', '.join(known) or 'none'}.")
    if not all(combinations(sweep, attack) for attack in attacks):
        raise QuerybenchError("A setting has no value. Give it one, or several.")


def combinations(sweep: Sweep, attack: Attack[Any]) -> list[dict[str, Any]]:
    """Of the settings that this attack has. If it has none of them, there is one combination, which is empty."""
    usual = asdict(attack)
    values = {
        name: dict.fromkeys(_like(usual[name], name, each) for each in values_of(sweep[name]))
        for name in usual
        if name in sweep
    }
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


def _like(usual: object, name: str, value: object) -> Any:
    text = str(value).strip()
    if isinstance(usual, str):
        return text
    if text.lower() in ("true", "false") and (usual is None or isinstance(usual, bool)):
        return text.lower() == "true"
    number = read_number(text)
    if usual is None or type(usual) in (int, float):
        if number.is_integer() and type(usual) is not float:
            return int(number)
        if math.isfinite(number) and type(usual) is not int:
            return number
    raise QuerybenchError(f"{name} cannot be {text!r}. Give it a value of the same kind as its usual one, {usual!r}.")
