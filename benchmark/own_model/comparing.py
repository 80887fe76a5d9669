"""`compare`: what `querybench compare` does, as a function. `docs/assessment.md` describes both."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from itertools import tee
from pathlib import Path
from typing import Any

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.comparison import Pairing, Word
from querybench.benchmark.own_model.assessing import assessing
from querybench.benchmark.own_model.choices import AttackSpec
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.summary import GateError, Summary, check_gate
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.comparison_page import comparison_gate, comparison_object
from querybench.benchmark.reports.folder import render_comparison
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data, open_data


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Word  # on the new model
    result: str  # in one sentence
    note: str  # on what robust accuracy is
    difference: float | None  # of the robust accuracies, new less old, in points
    difference_interval: list[float] | None
    images: int
    gained: int | None  # images that are right and unbroken under the new model only
    lost: int | None
    old: dict[str, Any]  # its name, checksum and accuracies, under the keys of assessment.json
    new: dict[str, Any]
    passed: bool | None  # None if there was no gate
    caveats: list[str]


class ComparisonError(GateError):
    """Both models were attacked and all is written, but the new one must not pass."""

    def __init__(self, message: str, summaries: list[Summary], comparison: Comparison) -> None:
        super().__init__(message, summaries)
        self.comparison = comparison


def compare(
    old: ModelSpec,
    new: ModelSpec,
    data: Data,
    attack: AttackSpec | Sequence[AttackSpec] = "square",
    norm: str = "linf",
    eps: float | str | None = None,
    *,
    no_worse: float | None = None,
    **options: Any,
) -> Comparison:
    """Attack both models on the same images, write the pages to `out`, and return the verdict on the new one.

    The other keywords are those of `attack`. `no_worse` is the gate's margin in points; it raises a GateError.
    """
    chosen = Options.of(options)
    # A generator gives other images each time that it is read, and may write them all into one buffer.
    copies = tee(map(deepcopy, data), 3) if isinstance(data, Iterator) else [data] * 3
    _check_request(copies[0], chosen, no_worse)
    store = RecordStore(Path(chosen.out).expanduser().absolute())
    # The old model's run stays open until the end, so that a stop does not lose it. The two may need the same locks.
    store.lock = cache(store.lock)  # type: ignore[method-assign]
    # Any gate brings in the attack that cannot be blinded, and one at 100 % does nothing else.
    chosen = chosen if no_worse is None else replace(chosen, fail_above=100)
    with (
        assessing(old, copies[1], attack, norm, eps, chosen, store) as before,
        assessing(new, copies[2], attack, norm, eps, chosen, store) as after,
    ):
        _check_same_images(before, after)
        pairing = Pairing(Assessment.of_command(before), Assessment.of_command(after), no_worse)
        failure = _distrust(before, chosen, store) or _distrust(after, chosen, store)
        store.notify(f"wrote {render_comparison(store, pairing, failure)}")
    gate = comparison_gate(pairing, failure)
    comparison = Comparison(**comparison_object(pairing, gate))
    for caveat in comparison.caveats:
        store.notify(caveat)
    if failure := gate.reason if gate and not gate.passed else failure:
        raise ComparisonError(failure, [Summary.of(record) for record in after], comparison)
    return comparison


def _check_request(data: Data, options: Options, no_worse: float | None) -> None:
    if options.fail_above is not None:
        raise QuerybenchError("--fail-above is the gate of `querybench attack`. That of a comparison is --no-worse.")
    if no_worse is not None and not (type(no_worse) in (int, float) and 0 <= no_worse <= 100):
        raise QuerybenchError(f"no_worse cannot be {no_worse!r}. Give the loss that you accept, from 0 to 100 points.")
    if open_data(data, options.images).labels is None:
        raise QuerybenchError(
            "A comparison needs labels: without them, a model that gives one class for everything would win. Put the "
            "images in a folder for each class, or add a table of labels."
        )


def _check_same_images(before: list[Record], after: list[Record]) -> None:
    """An image's number is its turn among the candidates, which must go to the same file for both models."""
    named = {(outcome.image, outcome.file) for record in (*before, *after) for outcome in record.outcomes}
    sizes = {record.fixed_set and record.fixed_set.images for record in (*before, *after)}
    if len(sizes) > 1 or len(named) > len(dict(named)):
        raise QuerybenchError(
            "The two models did not get the same images. Either the data changed during the run, or the models number "
            "their classes differently; then wrap one in a function that puts its scores in the other's order."
        )


def _distrust(records: list[Record], options: Options, store: RecordStore) -> str | None:
    try:
        check_gate(records, [Summary.of(record) for record in records], options.fail_above, store.notify)
    except GateError as error:
        return str(error)
    return None
