"""Finds out whether a trace of a module would be the whole of it: no branch on the pixels, no state, no chance.

It watches one ordinary pass. In doubt the answer is no, which costs only speed.
"""

import contextlib
import dis
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

TRUSTED = f"{Path(torch.__file__).parent}{os.sep}", contextlib.__file__, __file__
STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR")
CHANCE = re.compile(r"rand|rng|bernoulli|normal_?$|uniform|choice|integers|permutation|time|clock", re.IGNORECASE)
IN_PLACE = re.compile(r"[a-z].*_|__i(add|sub|mul|truediv)__")
# Functions of tensors that tell Python nothing about their values.
SHAPE_ONLY = {"__get__", "__len__", "size", "dim", "numel", "stride", "is_contiguous", "is_floating_point"}
SHAPE_ONLY |= {"ndimension", "is_complex"}
SHAPED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "bincount", "repeat_interleave"}
HARMLESS = {"len", "isinstance", "issubclass", "hasattr", "getattr", "callable", "iter", "min", "max", "sum", "abs"}
HARMLESS |= {"any", "all", "round", "sorted", "get", "items", "keys", "values", "startswith", "endswith"}


class _Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.pure = True
        self.from_pixels = WeakTensorKeyDictionary()
        self.code: set[CodeType] = set()
        self.changed: dict[int, object] = {}  # lists and tensors

    def tainted(self, tensor: Tensor) -> Tensor:
        for each in (tensor, tensor._base):
            if each is not None:
                self.from_pixels[each] = True
        return tensor

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor) and each in self.from_pixels]
        if IN_PLACE.fullmatch(name) and args and isinstance(args[0], Tensor):
            self.pure &= args[0] in self.from_pixels  # Anything else may be a view of the module's memory.
        if given:
            made = [self.tainted(each) for each in tree_leaves(result) if isinstance(each, Tensor)]
            masks = name == "__getitem__" and any(each.dtype == torch.bool for each in given)
            finds = masks or name in SHAPED_BY_VALUES or (name == "where" and len(args) == 1)
            self.pure &= not finds and (bool(made) or name in SHAPE_ONLY)
        return result

    def profile(self, frame: FrameType, event: str, function: Any) -> None:
        if frame.f_code.co_filename.startswith(TRUSTED):
            return
        if event == "call":
            self.code.add(frame.f_code)
        elif event == "c_call":
            owner, name = function.__self__, function.__name__
            if isinstance(owner, list) or (isinstance(owner, Tensor) and name.endswith("_")):
                self.changed[id(owner)] = owner
            elif not isinstance(owner, Tensor) and name not in HARMLESS:
                self.pure &= (function.__module__ or "").startswith(("torch", "math"))


def is_pure(module: nn.Module, example: Tensor) -> bool:
    """The module is shown the example once."""
    own = list(chain(module.parameters(), module.buffers()))
    watcher, versions = _Watcher(), [tensor._version for tensor in own]

    def watch() -> None:
        with watcher, torch.no_grad():
            sys.setprofile(watcher.profile)
            try:
                module(watcher.tainted(example.clone()))
            finally:
                sys.setprofile(None)

    with ThreadPoolExecutor(1) as thread:  # A profiler that watches this thread could not be put back.
        thread.submit(watch).result()
    return (
        watcher.pure
        and _are_its_own(watcher.changed)
        and versions == [tensor._version for tensor in own]
        and not any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
        and not any(map(_may_remember_or_draw, watcher.code))
    )


def _are_its_own(changed: dict[int, object]) -> bool:
    """Whether the pass made all of these itself, so that nothing holds them once it is over."""
    while changed:
        changed[0] = []  # shows the count of something that nobody else holds
        holders = {key: sys.getrefcount(changed[key]) for key in changed}
        if len(free := [key for key, count in holders.items() if count <= holders[0]]) == 1:
            return False
        for key in free:  # These may have held others.
            del changed[key]
    return True


def _may_remember_or_draw(code: CodeType) -> bool:
    return any(map(CHANCE.search, code.co_names)) or any(
        (step.opname in STORES and code.co_name != "__init__")
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in dis.get_instructions(code)
    )
