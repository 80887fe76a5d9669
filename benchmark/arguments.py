"""Argument types that the plugin and the command line share."""

import math
from argparse import ArgumentTypeError
from collections.abc import Iterable


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more. Write digits only, as in 1000.")
    return int(text)


def listed(text: str) -> list[str]:
    if not (values := list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))):
        raise ArgumentTypeError("It is empty. Give one value, or several joined by commas.")
    return values


def seeds(text: str) -> list[int]:
    if not all(each.isdecimal() for each in listed(text)):
        raise ArgumentTypeError(f"{text!r} is no list of seeds. Join whole numbers by commas, as in 0,1,2.")
    return sorted(set(map(int, listed(text))))


def read_number(text: str) -> float:
    """A decimal number, or a fraction such as 8/255. Anything else gives NaN."""
    above, slash, below = text.partition("/")
    try:
        return float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return math.nan


def radii(text: str) -> list[float]:
    values = [read_number(each) for each in listed(text)]
    if not all(0 < value < math.inf for value in values):
        raise ArgumentTypeError(f"{text!r} is no list of radii. Write positive numbers, as in 4/255,8/255.")
    return values


def setting(text: str) -> tuple[str, list[str]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise ArgumentTypeError("Write NAME=VALUE, or NAME=A,B for several values.")
    return name.strip().replace("-", "_"), listed(values)


def percentage(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is no percentage. Write a number from 0 to 100, as in 12.5.") from None


def role_and_model(text: str) -> tuple[str, str]:
    role, _, model = text.partition("=")
    if not role or not model:
        raise ArgumentTypeError("Write ROLE=MODEL. `querybench list attacks` shows the roles.")
    return role.strip().lower(), model


def gathered(settings: Iterable[tuple[str, list[str]]]) -> dict[str, list[str]]:
    """A name that is set twice has the values of both."""
    values: dict[str, list[str]] = {}
    for name, more in settings:
        values.setdefault(name, []).extend(more)
    return values
