"""A benchmark for black-box adversarial attacks. `attack` assesses a classifier of your own."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from querybench.benchmark.api import GateError, QuerybenchError, Summary, attack

__all__ = ["GateError", "QuerybenchError", "Summary", "attack"]


def __getattr__(name: str) -> object:
    """PyTorch takes seconds to load, which `querybench --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from querybench.benchmark import api

    return getattr(api, name)
