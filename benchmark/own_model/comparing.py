"""`compare`: what `querybench compare` does, as a function. `docs/assessment.md` describes both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.comparison import Pairing, Word
from querybench.benchmark.own_model.assessing import assessing
from querybench.benchmark.own_model.choices import AttackSpec, read_threat
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.request import DEFAULT_ATTACK
from querybench.benchmark.own_model.summary import PARTIAL, GateError, Summaries, Summary, why_it_fails
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.comparison_page import comparison_gate, comparison_object
from querybench.benchmark.reports.folder import render_comparison
from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Offer, mixed_order, natural_key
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
    attack: AttackSpec | Sequence[AttackSpec] = DEFAULT_ATTACK,
    norm: str = "linf",
    eps: float | str | None = None,
    *,
    no_worse: float | None = None,
    **options: Any,
) -> Comparison:
    """Attack both models on the same images, write the pages to `out`, and return the verdict on the new one.

    `no_worse` is the gate's margin in points. The other keywords are those of `attack`, whose gate is on the new model.
    """
    chosen = Options.of(options)
    if no_worse is not None and (
        isinstance(no_worse, bool) or not (isinstance(no_worse, Real) and 0 <= no_worse <= 100)
    ):
        raise QuerybenchError(f"no_worse cannot be {no_worse!r}. Give the loss that you accept, from 0 to 100 points.")
    if math.isinf(read_threat(norm, eps, targeted=False, force=True).epsilon):
        raise QuerybenchError("A comparison is of robust accuracies, which need a radius. Give one with --eps.")
    offer = _in_one_order(open_data(data, chosen.images))
    store = RecordStore(Path(chosen.out).expanduser().absolute())
    # The old model's run stays open until the end, so that a stop does not lose it. The two may need the same locks.
    store.lock = cache(store.lock)  # type: ignore[method-assign]
    # A gate brings in the attack that cannot be blinded, without which a model that hides its scores would win.
    barred = tuple(spec.strip() for spec in (old, new) if isinstance(spec, str))
    shared = replace(chosen, fail_above=100, barred=barred)
    with (
        assessing(old, offer, attack, norm, eps, shared, store) as before,
        assessing(new, offer, attack, norm, eps, shared, store) as after,
    ):
        pairing = Pairing(Assessment.of_command(before), Assessment.of_command(after), no_worse, chosen.fail_above)
        lenient = 100 if pairing.has_gate else None
        threshold = lenient if chosen.fail_above is None else chosen.fail_above
        failure = why_it_fails(after, threshold, store.notify) or why_it_fails(before, lenient, store.notify)
        store.notify(f"wrote {render_comparison(store, pairing, failure)}")
    gate = comparison_gate(pairing, failure)
    comparison = Comparison(**comparison_object(pairing, gate))
    for caveat in comparison.caveats:
        store.notify(caveat)
    if reason := gate.reason if gate and not gate.passed else failure:
        raise ComparisonError(reason, Summaries(after, comparison.result), comparison)
    if comparison.difference is None:
        store.notify(PARTIAL)
    return comparison


def _in_one_order(offer: Offer) -> Offer:
    """A run mixes the images by its model's class numbers, and two models may number the same classes differently."""
    if offer.labels is None:
        raise QuerybenchError(
            "A comparison needs labels: without them, a model that gives one class for everything would win. Put the "
            "images in a folder for each class, or add a table of labels."
        )
    if offer.own_order:
        return offer
    classes = sorted(dict.fromkeys(offer.labels), key=lambda label: natural_key(str(label)))
    numbers = {label: number for number, label in enumerate(classes)}
    positions, order = mixed_order(len(offer), [numbers[label] for label in offer.labels])
    return replace(
        offer,
        names=[offer.names[position] for position in positions],
        read=lambda row: offer.read(positions[row]),
        labels=[offer.labels[position] for position in positions],
        columns={name: [values[position] for position in positions] for name, values in offer.columns.items()},
        own_order=order,
    )
