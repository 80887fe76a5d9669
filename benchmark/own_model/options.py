"""The options of `querybench attack` and `querybench compare`, with their defaults."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from querybench.methods.attack import Attack
from querybench.methods.vocabulary import Counting, Runtime
from querybench.models.errors import QuerybenchError, unknown_name

ModelSpec = str | os.PathLike[str] | Callable[[Tensor], object]
AttackSpec = str | type[Attack[Any]] | Attack[Any]
Radius = float | str | None

DEFAULT_ATTACK = "cascade"  # No way of answering blinds it.


def _is(*kinds: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, kinds) and (bool in kinds or not isinstance(value, bool))


def _is_count(value: Any) -> bool:
    return _is(int)(value) and bool(1 <= value < 2**62)


def is_percentage(value: Any) -> bool:
    return _is(Real)(value) and bool(0 <= value <= 100)


RULES: tuple[tuple[str, Callable[[Any], bool], str], ...] = (
    ("images max_queries batch_size concurrency max_calls", _is_count, "Give a whole number of 1 or more."),
    ("seed", _is(Integral), "Give a whole number."),
    ("targeted", _is(bool), "Give True or False. To aim at one class, use target."),
    ("force bgr channels_last dry_run yes", _is(bool), "Give True or False."),
    ("train", lambda value: _is(bool)(value) or _is_count(value), "Give True, False or a number of steps."),
    ("fail_above", is_percentage, "Give a percentage from 0 to 100."),
    ("rate", lambda value: _is(Real)(value) and 0 < value < math.inf, "Give a positive number of requests a second."),
    ("counting", lambda value: value in get_args(Counting), f"Use {' or '.join(get_args(Counting))}."),
    ("runtime", lambda value: value in get_args(Runtime), f"Use {' or '.join(get_args(Runtime))}."),
    ("target abstain", _is(Integral, str), "Give a class by its number or its name."),
    ("mean std", _is(str, Real, Iterable), "Give a number, or one for each channel."),
    ("classes", _is(Integral, os.PathLike, Iterable), "Give their names, a file of those, or their number."),
    ("size", _is(str, int), 'Give text such as "224x224".'),
    ("input_range", _is(str), 'Give "0-255" or "-1..1".'),
    ("dialect", _is(str), "Give the protocol's name."),
    ("device", _is(str, torch.device), 'Give "cpu" or "cuda".'),
    ("out", _is(str, os.PathLike), "Give the path of a folder."),
    ("settings", _is(Mapping), "Give a dict from the attacks' settings to a value or a list."),
    ("networks", _is(Mapping), "Give a dict from roles to models."),
)


@dataclass(frozen=True, kw_only=True)
class Options:
    attack: AttackSpec | Sequence[AttackSpec] = DEFAULT_ATTACK
    norm: str = "linf"
    eps: Radius = None
    images: int = 100
    max_queries: int = 10_000
    targeted: bool = False
    target: int | str | None = None
    counting: Counting = "strict"
    seed: int = 0
    device: str | None = None
    out: str | os.PathLike[str] = "reports"
    fail_above: float | None = None
    batch_size: int | None = None
    force: bool = False
    settings: Mapping[str, object] | None = None  # of the attacks; a list of values runs each
    runtime: Runtime = "auto"
    # How the model takes its input, and what its answers mean
    size: str | None = None
    mean: str | float | Sequence[float] | None = None
    std: str | float | Sequence[float] | None = None
    input_range: str | None = None
    bgr: bool = False
    channels_last: bool = False
    classes: int | str | os.PathLike[str] | Sequence[str] | None = None
    abstain: int | str | None = None
    # The attacks' own networks
    surrogate: ModelSpec | Sequence[ModelSpec] | None = None
    networks: Mapping[str, ModelSpec] | None = None
    train: bool | int = False
    barred: tuple[str, ...] = ()  # registry names that are no default surrogate; `compare` gives its two models
    # Services and their cost
    dialect: str | None = None
    concurrency: int | None = None
    rate: float | None = None
    max_calls: int | None = None
    dry_run: bool = False
    yes: bool = False

    def __post_init__(self) -> None:
        for names, is_valid, fix in RULES:
            for name in names.split():
                unset = (value := getattr(self, name)) is None and getattr(Options, name) is None
                if not unset and not is_valid(value):
                    raise QuerybenchError(f"{name} cannot be {value!r:.60}. {fix}")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        known = [each.name for each in fields(cls)]
        if unknown := [name for name in keywords if name not in known]:
            raise unknown_name("option", unknown[0], known, "`querybench attack --help` lists them.")
        return cls(**keywords)

    @property
    def reports(self) -> Path:
        return Path(self.out).expanduser().absolute()

    @property
    def deciding(self) -> dict[str, object]:
        """Those that change what the model is asked, or how its answers are read."""
        names = "size", "mean", "std", "input_range", "bgr", "channels_last", "classes", "abstain", "target", "dialect"
        return {name: getattr(self, name) for name in (*names, "train")} | {"surrogates": len(self.surrogates)}

    @property
    def surrogates(self) -> list[ModelSpec]:
        if isinstance(self.surrogate, Sequence) and not isinstance(self.surrogate, str):
            return list(self.surrogate)
        return [] if self.surrogate is None else [self.surrogate]
