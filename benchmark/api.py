"""`attack`: what `querybench attack` does, as a function. `docs/own-model.md` describes both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from querybench.benchmark.own_model.assessing import assessing
from querybench.benchmark.own_model.choices import AttackSpec
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.summary import GateError, Summary, check_gate
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import render_run
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data

__all__ = ["GateError", "QuerybenchError", "Summary", "attack"]


def attack(
    model: ModelSpec,
    data: Data,
    attack: AttackSpec | Sequence[AttackSpec] = "square",
    norm: str = "linf",
    eps: float | str | None = None,
    **options: Any,
) -> list[Summary]:
    """Attack `model`, write the records, adversarial images and pages to `out`, and return each attack's figures.

    The keywords are the fields of `Options`. Raises GateError if the gate fails, and QuerybenchError for bad input.
    """
    chosen = Options.of(options)
    store = RecordStore(Path(chosen.out).expanduser().absolute())
    with assessing(model, data, attack, norm, eps, chosen, store) as records:
        store.notify(f"wrote {render_run(store, records)}, with the images in {store.reports / 'adversarial'}")
    summaries = [Summary.of(record) for record in records]
    check_gate(records, summaries, chosen.fail_above, store.notify)
    return summaries
