"""Which images of a stage are under attack, and which wait. An image is known by its row in the job."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from querybench.methods.attack import State


class Lineup:
    """`state` has the images of `rows`, in that order. `_parked` has the first that wait, if those have begun."""

    state: State

    def __init__(self, waiting: list[int], device: torch.device) -> None:
        self._waiting, self._device = waiting, device
        self._parked: State | None = None
        self.rows = torch.zeros(0, dtype=torch.long, device=device)

    def __len__(self) -> int:
        return len(self.rows) + len(self._waiting)

    def fill(self, at_once: int, start: Callable[[Tensor], State]) -> None:
        if len(self.rows) > at_once:
            (self._waiting, self._parked), self.rows = self._all_parked(), self.rows[:0]
        if not (joining := self._waiting[: at_once - len(self.rows)]):
            return
        self._waiting, rows = self._waiting[len(joining) :], torch.tensor(joining, device=self._device)
        if self._parked:
            positions = torch.arange(len(self._parked.current))
            back, staying = positions[: len(rows)], positions[len(rows) :]
            self._add(rows[: len(back)], self._parked.select(back).to(self._device))
            rows, self._parked = rows[len(back) :], self._parked.select(staying) if len(staying) else None
        if len(rows):
            self._add(rows, start(rows))

    def drop(self, leaving: Tensor) -> None:
        staying = (~leaving).nonzero().flatten()
        self.rows, self.state = self.rows[staying], self.state.select(staying)

    def saved(self) -> dict[str, Any]:
        waiting, parked = self._all_parked()
        return {"waiting": waiting, "kind": parked and _name(type(parked)), "state": parked and vars(parked)}

    def restore(self, saved: dict[str, Any]) -> None:
        # A file names the class, but can import none.
        kinds = {_name(kind): kind for kind in _kinds_of(State)}
        self._waiting, self._parked = saved["waiting"], saved["kind"] and kinds[saved["kind"]](**saved["state"])

    def _add(self, rows: Tensor, state: State) -> None:
        self.state = self.state.join(state) if len(self.rows) else state
        self.rows = torch.cat([self.rows, rows])

    def _all_parked(self) -> tuple[list[int], State | None]:
        if not len(self.rows):
            return self._waiting, self._parked
        state = self.state.to("cpu")
        return self.rows.tolist() + self._waiting, state.join(self._parked) if self._parked else state


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _kinds_of(kind: type[State]) -> Iterator[type[State]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _kinds_of(subclass)
