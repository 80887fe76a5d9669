"""A small table that stands under a published one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Annex:
    title: str
    reading: str
    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]
