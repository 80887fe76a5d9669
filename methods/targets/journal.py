"""Keeps a target's answers on disk as they arrive, so that a run that was stopped does not pay for them again."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from querybench.methods.targets.target import Generators, Target

RECHECKED = 4  # of the last answers of an earlier try

# Whether earlier logits and new ones for the same points are those of one model.
Agree = Callable[[Tensor, Tensor], bool]


class StaleAnswersError(Exception):
    """The journal has been emptied, and all that followed from it must be done again."""


def digests(points: Tensor, generators: Generators = None) -> list[int]:
    """Of each point. With generators, two images that send the same point get different ones."""
    rows = points.detach().contiguous().flatten(1).cpu().numpy()
    seeds = [generator.initial_seed() for generator in generators] if generators else [0] * len(rows)
    return list(map(xxh3_64_intdigest, rows, seeds))


class Journal(Target):
    """An answer from an earlier try is given once, for the very same point. All else goes to the target.

    With `agree`, the last few are asked again, as the model may have broken down just before that try ended.
    """

    broke_off = False  # The target failed on its last pass.

    def __init__(self, target: Target, file: BinaryIO, classes: int, device: torch.device, agree: Agree | None) -> None:
        super().__init__(**{each.name: getattr(target, each.name) for each in fields(Target)})
        self._target, self._file, self._agree = target, file, None if target.randomised else agree
        # A repeated answer must leave its generator where the first did.
        state = len(torch.Generator(device).get_state()) if target.randomised else 0
        # The digest comes last, so that an entry that a power cut has torn is never found.
        self._entry = np.dtype([("logits", "<f4", (classes,)), ("state", "u1", (state,)), ("digest", "<u8")])
        self.rewind()

    @property
    def replaying(self) -> bool:
        """Whether earlier answers are left, and all that was asked so far was among them."""
        return bool(self._earlier) and not self._missed

    def rewind(self) -> None:
        """Offer all that the file holds."""
        self._file.seek(0)
        contents = self._file.read()
        entries = np.frombuffer(contents, self._entry, len(contents) // self._entry.itemsize)
        self._file.truncate(entries.nbytes)
        self._missed = False
        self._doubted = set(entries["digest"][-RECHECKED:].tolist() if self._agree else ())
        self._earlier: defaultdict[int, deque[np.void]] = defaultdict(deque)
        for digest, entry in zip(entries["digest"].tolist(), entries, strict=True):
            self._earlier[digest].append(entry)

    def clear(self) -> None:
        """Once all that followed from the answers is saved."""
        self._file.truncate(0)

    def vouch(self) -> None:
        """For the answers so far. Blank entries then stand last, so none is asked again."""
        self._file.write(np.zeros(RECHECKED, self._entry).tobytes())

    def answer(self, pixels: Tensor, generators: Generators = None) -> Tensor:
        generators = generators if self.randomised else None
        keys = digests(pixels, generators)
        known = {row: self._take(key) for row, key in enumerate(keys) if key in self._earlier}
        if not known:
            return self._ask(pixels, generators, keys)
        logits = pixels.new_empty(len(pixels), *self._entry["logits"].shape)
        logits[list(known)] = torch.from_numpy(np.stack([entry["logits"] for entry in known.values()])).to(logits)
        if doubted := [row for row in known if keys[row] in self._doubted and keys[row] not in self._earlier]:
            self._recheck(pixels[doubted], logits[doubted])
        for row, entry in known.items():
            if generators:
                generators[row].set_state(torch.from_numpy(entry["state"].copy()))
        if new := [row for row in range(len(keys)) if row not in known]:
            logits[new] = self._ask(
                pixels[new], generators and [generators[row] for row in new], [keys[row] for row in new]
            )
        return logits

    def _recheck(self, pixels: Tensor, logits: Tensor) -> None:
        if self._agree and not self._agree(logits, self._target.answer(pixels)):
            self.clear()
            self.rewind()
            raise StaleAnswersError

    def _take(self, key: int) -> np.void:
        entry = self._earlier[key].popleft()
        if not self._earlier[key]:
            del self._earlier[key]
        return entry

    def _ask(self, pixels: Tensor, generators: Generators, keys: list[int]) -> Tensor:
        self._missed = self.broke_off = True
        try:
            logits = self._target.answer(pixels, generators)
        except BaseException as error:
            # A service has kept the answers that arrived before the pass broke off, and gives them for free.
            if rows := getattr(error, "answered", None):
                theirs = generators and [generators[row] for row in rows]
                self._write(self._target.answer(pixels[rows], theirs), theirs, [keys[row] for row in rows])
            raise
        self.broke_off = False
        self._write(logits, generators, keys)
        return logits

    def _write(self, logits: Tensor, generators: Generators, keys: list[int]) -> None:
        entries = np.zeros(len(keys), self._entry)
        entries["logits"], entries["digest"] = logits.cpu().numpy(), keys
        if generators:
            entries["state"] = np.stack([generator.get_state().numpy() for generator in generators])
        if np.isfinite(entries["logits"]).all():  # Otherwise a model that is mended would still stop the run.
            self._file.write(entries.tobytes())


@contextmanager
def journalled(
    target: Target, path: Path, classes: int, device: torch.device, agree: Agree | None = None
) -> Iterator[Journal]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        yield Journal(target, file, classes, device, agree)
