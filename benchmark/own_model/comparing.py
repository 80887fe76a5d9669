"""`compare`: what `querybench compare` does, as a function. `docs/assessment.md` describes both."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from torch import nn

from querybench.benchmark.analysis.assessment import Assessment
from querybench.benchmark.analysis.comparison import Pairing, Word
from querybench.benchmark.own_model.assessing import assess
from querybench.benchmark.own_model.gate import PARTIAL, GateError, why_it_fails
from querybench.benchmark.own_model.leftovers import discard_drafts
from querybench.benchmark.own_model.options import DEFAULT_ATTACK, AttackSpec, ModelSpec, Options, Radius, is_percentage
from querybench.benchmark.own_model.request import Request, Side, read_threat
from querybench.benchmark.own_model.summary import Summaries, Summary
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.comparison_page import comparison_gate, comparison_object
from querybench.benchmark.reports.folder import render_comparison
from querybench.models.errors import QuerybenchError
from querybench.models.user.borrowing import borrowed
from querybench.models.user.offer import Offer, mixed_order
from querybench.models.user.sources import Data, open_data
from querybench.models.user.text import natural_key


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
    eps: Radius = None,
    *,
    no_worse: float | None = None,
    **keywords: Any,
) -> Comparison:
    """Attack both models on the same images, write the pages to `out`, and return the verdict on the new one.

    `no_worse` is the gate's margin in points. The other keywords are those of `attack`, whose gate is on the new model.
    """
    barred = tuple(spec.strip() for spec in (old, new) if isinstance(spec, str))
    options = Options.of(keywords | {"attack": attack, "norm": norm, "eps": eps, "barred": barred})
    if no_worse is not None and not is_percentage(no_worse):
        raise QuerybenchError(f"no_worse cannot be {no_worse!r}. Give the loss that you accept, from 0 to 100 points.")
    if math.isinf(read_threat(options).epsilon):
        raise QuerybenchError("A comparison is of robust accuracies, which need a radius. Give one with --eps.")
    if options.dry_run:
        raise QuerybenchError("--dry-run gives the cost for one model. Use it with `querybench attack`, for each.")
    offer, store = _in_one_order(open_data(data, options.images)), RecordStore(options.reports)
    requests = [Request.read(offer, options, store, side) for side in get_args(Side)]
    with ExitStack() as cleanup:
        for module in (spec for spec in (old, new) if isinstance(spec, nn.Module)):  # The other model may call it.
            cleanup.enter_context(borrowed(module, requests[0].device))
        first = assess(old, requests[0])
        second = assess(new, requests[1], unlike=None if new == old else first)
    before, after = first.records, second.records
    pairing = Pairing(Assessment.of_command(before), Assessment.of_command(after), no_worse, options.fail_above)
    why = partial(why_it_fails, notify=store.notify, gated=pairing.has_gate)
    failure = why(after, options.fail_above) or why(before, None)
    store.notify(f"wrote {render_comparison(store, pairing, failure)}")
    discard_drafts(store, [first, second])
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
