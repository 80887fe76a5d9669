"""Keeps a model's answers on disk as they arrive, so that a run that was stopped does not pay for them again."""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from querybench.methods.targets.target import Generators

DOUBTED = 4  # of the last answers of an earlier try
MAX_BYTES = 2**28  # Later answers are not kept, until the cache is cleared.


class StaleAnswersError(Exception):
    """The cache has been emptied, and all that followed from it must be done again."""


def digests(points: Tensor, generators: Generators = None) -> list[int]:
    """Of each point. With generators, two images that send the same point get different ones."""
    rows = points.detach().contiguous().flatten(1).cpu().numpy()
    seeds = [generator.initial_seed() for generator in generators] if generators else [0] * len(rows)
    return list(map(xxh3_64_intdigest, rows, seeds))


@dataclass(frozen=True)
class Queries:
    """One pass."""

    points: Tensor
    generators: Generators
    keys: list[int]

    @classmethod
    def of(cls, points: Tensor, generators: Generators, variant: str) -> "Queries":
        keys = digests(points, generators)
        if variant:
            keys = [xxh3_64_intdigest(variant.encode(), key) for key in keys]
        return cls(points, generators, keys)

    def at(self, rows: list[int]) -> "Queries":
        generators = self.generators and [self.generators[row] for row in rows]
        return Queries(self.points[rows], generators, [self.keys[row] for row in rows])

    def without(self, rows: Collection[int]) -> "Queries":
        return self.at([row for row in range(len(self.keys)) if row not in rows]) if rows else self


class QueryCache:
    """An answer from an earlier try is given once, for the very same point."""

    def __init__(self, file: BinaryIO, classes: int, device: torch.device, *, randomised: bool) -> None:
        self._file = file
        # A repeated answer must leave its generator where the first did.
        state = len(torch.Generator(device).get_state()) if randomised else 0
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
        self._bytes = entries.nbytes
        self._missed = False
        self._doubted = set(entries["digest"][-DOUBTED:].tolist())
        self._earlier: defaultdict[int, deque[np.void]] = defaultdict(deque)
        for digest, entry in zip(entries["digest"].tolist(), entries, strict=True):
            self._earlier[digest].append(entry)

    def release(self) -> None:
        """Empty the file, once all that followed from its answers is saved. Those not yet used are still offered."""
        self._file.truncate(0)
        self._bytes = 0

    def clear(self) -> None:
        self.release()
        self.rewind()

    def vouch(self) -> None:
        """For the answers so far. Blank entries then stand last, so a later try doubts none."""
        self._file.write(np.zeros(DOUBTED, self._entry).tobytes())

    def doubts(self, key: int) -> bool:
        """Whether the answer that was just taken for it is among the last of the earlier try."""
        return key in self._doubted and key not in self._earlier

    def take(self, queries: Queries) -> dict[int, Tensor]:
        """The logits that it has, by row."""
        known = {}
        for row, key in enumerate(queries.keys if self._earlier else ()):
            if key not in self._earlier:
                continue
            entry = self._earlier[key].popleft()
            if not self._earlier[key]:
                del self._earlier[key]
            known[row] = torch.from_numpy(entry["logits"].copy()).to(queries.points)
            if queries.generators:
                queries.generators[row].set_state(torch.from_numpy(entry["state"].copy()))
        self._missed |= len(known) < len(queries.keys)
        return known

    def add(self, queries: Queries, logits: Tensor) -> None:
        entries = np.zeros(len(queries.keys), self._entry)
        entries["logits"] = logits.cpu().numpy()
        entries["digest"] = queries.keys
        if queries.generators:
            entries["state"] = np.stack([generator.get_state().numpy() for generator in queries.generators])
        # A stored NaN would still stop the run once the model is mended.
        if self._bytes < MAX_BYTES and np.isfinite(entries["logits"]).all():
            self._bytes += self._file.write(entries.tobytes())
