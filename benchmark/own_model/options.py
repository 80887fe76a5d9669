"""The options of `querybench attack` and `querybench compare`, with their defaults."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from torch import Tensor

from querybench.methods.vocabulary import Counting, Runtime
from querybench.models.errors import QuerybenchError

ModelSpec = str | os.PathLike[str] | Callable[[Tensor], object]


@dataclass(frozen=True, kw_only=True)
class Options:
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
    surrogate: ModelSpec | list[ModelSpec] | None = None
    networks: Mapping[str, ModelSpec] | None = None
    train: bool | int = False
    # Services and their cost
    dialect: str | None = None
    concurrency: int | None = None
    rate: float | None = None
    max_calls: int | None = None
    dry_run: bool = False
    yes: bool = False

    def __post_init__(self) -> None:
        for name in ("images", "max_queries", "batch_size", "concurrency", "max_calls"):
            if (count := getattr(self, name)) is not None and not (isinstance(count, int) and 1 <= count < 2**62):
                raise QuerybenchError(f"{name} cannot be {count!r}. Give a whole number of 1 or more.")
        if self.fail_above is not None and not 0 <= self.fail_above <= 100:
            raise QuerybenchError(f"The gate cannot be at {self.fail_above}. Give a percentage from 0 to 100.")
        for name, words in (("counting", get_args(Counting)), ("runtime", get_args(Runtime))):
            if (word := getattr(self, name)) not in words:
                raise QuerybenchError(f"There is no {name} {word!r}. Use {' or '.join(words)}.")

    @property
    def surrogates(self) -> list[ModelSpec]:
        return (
            self.surrogate if isinstance(self.surrogate, list) else [] if self.surrogate is None else [self.surrogate]
        )
