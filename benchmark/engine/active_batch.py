"""Which images are under attack, and which wait. An image is known by its row in the job."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from querybench.methods.attack import State


class ActiveBatch:
    """`state` has the images of `rows`, in that order. `_parked` has the first that wait, if those have begun."""

    state: State

    def __init__(self, waiting: list[int], device: torch.device) -> None:
        self._waiting = waiting
        self._device = device
        self._parked: State | None = None
        self.rows = torch.zeros(0, dtype=torch.long, device=device)

    def __len__(self) -> int:
        return len(self.rows) + len(self._waiting)

    def fill(self, at_once: int, start: Callable[[Tensor], State], in_phase: Callable[[], bool]) -> None:
        if len(self.rows) > at_once:
            self._waiting, self._parked = self._all_parked()
            self.rows = self.rows[:0]
        joining = self._waiting[: at_once - len(self.rows)]
        if not joining or not (self._parked or in_phase()):
            return
        self._waiting = self._waiting[len(joining) :]
        rows = torch.tensor(joining, device=self._device)
        if self._parked:
            count = min(len(rows), len(self._parked.current))
            self._add(rows[:count], self._unpark(self._parked, count))
            rows = rows[count:]
        if len(rows):
            self._add(rows, start(rows))

    def drop(self, leaving: Tensor) -> None:
        order, large = (~leaving).nonzero().flatten(), _large(self.state)
        if large:  # The last images move into the gaps, and all others stay put.
            gaps = leaving[: len(order)].nonzero().flatten()
            movers, order = order[len(order) - len(gaps) :], torch.arange(len(order), device=self._device)
            order[gaps] = movers
            for tensor in large.values():
                tensor[gaps] = tensor[movers]
        kept = {name: tensor[: len(order)] for name, tensor in large.items()}
        self.rows, self.state = self.rows[order], replace(_light(self.state).select(order), **kept)

    def saved(self) -> dict[str, Any]:
        waiting, parked = self._all_parked()
        return {"waiting": waiting, "kind": parked and _name(type(parked)), "state": parked and vars(parked)}

    def restore(self, saved: dict[str, Any]) -> bool:
        """Unless no state of that form is known."""
        if saved["kind"]:  # A file names the class, but can import none.
            kind = {_name(each): each for each in _kinds_of(State)}.get(saved["kind"])
            if not kind or {each.name for each in fields(kind)} != saved["state"].keys():
                return False
            self._parked = kind(**saved["state"])
        self._waiting = saved["waiting"]
        return True

    def _unpark(self, parked: State, count: int) -> State:
        """The first so many. The state can take much of the memory, so it is not copied whole."""
        if count == len(parked.current):
            self._parked = None
            return parked.to(self._device)
        self._parked = replace(parked, **{name: tensor[count:] for name, tensor in vars(parked).items()})
        return parked.select(torch.arange(count)).to(self._device)

    def _add(self, rows: Tensor, state: State) -> None:
        if len(self.rows):
            joined, large = _light(self.state).join(_light(state)), _large(self.state)
            large = {name: _extended(tensor, getattr(state, name)) for name, tensor in large.items()}
            state = replace(joined, **large)
        self.rows, self.state = torch.cat([self.rows, rows]), state

    def _all_parked(self) -> tuple[list[int], State | None]:
        if not len(self.rows):
            return self._waiting, self._parked
        state = self.state.to("cpu")
        return self.rows.tolist() + self._waiting, state.join(self._parked) if self._parked else state


def _large(state: State) -> dict[str, Tensor]:
    return {name: getattr(state, name) for name in state.in_place}


def _extended(tensor: Tensor, more: Tensor) -> Tensor:
    """In place if its memory still has room, from the images that have left."""
    count = len(tensor)
    end = tensor.storage_offset() + tensor.numel() + more.numel()
    if end * tensor.element_size() > tensor.untyped_storage().nbytes():
        return torch.cat([tensor, more])
    tensor.resize_(count + len(more), *tensor.shape[1:])[count:] = more
    return tensor


def _light(state: State) -> State:
    """With rows of no width in its large fields, so that it is cheap to copy."""
    return replace(state, **{name: tensor.new_empty(len(tensor), 0) for name, tensor in _large(state).items()})


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _kinds_of(kind: type[State]) -> Iterator[type[State]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _kinds_of(subclass)
