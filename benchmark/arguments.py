"""Argument types that the plugin and the command line share."""

from argparse import ArgumentTypeError


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more. Write digits only, as in 1000.")
    return int(text)
