"""Finds the answers in a reply's JSON, and makes a row of numbers of each. What has no such form raises ValueError."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from querybench.methods.services.labels import Labels
from querybench.models.loading.unwrapping import SCORE_NAMES, table_of

WRAPPERS = ("predictions", "result", "results", "outputs")
LABEL_KEYS = ("label", "labels", "class", "classes")
SCORE_KEYS = ("score", "scores", "probability", "confidence")


def entries_in(document: Any, count: int) -> list[Any]:
    """One for each image, from a list of them or from named columns, however often wrapped or encoded."""
    if isinstance(document, str):
        return entries_in(from_json(document), count)
    if not isinstance(document, dict):
        # A script that squeezes its answer for a single image leaves no list around it.
        return document if isinstance(document, list) and (count > 1 or len(document) == 1) else [document]
    named = {key.lower(): value for key, value in document.items()}
    if named.keys().isdisjoint(SCORE_NAMES) and (wrapper := next((key for key in WRAPPERS if key in named), None)):
        return entries_in(named[wrapper], count)
    lists = {key: entries_in(value, count) for key, value in document.items() if isinstance(value, list)}
    columns = {key: entries for key, entries in lists.items() if len(entries) == count}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def row_of(entry: Any, labels: Labels, ranks: bool = False) -> NDArray[np.float64]:
    """An image's scores, or its label's number. With `ranks`, the keys of an object are labels, and not outputs."""
    entry = _squeezed(entry)
    if isinstance(entry, dict) and len(entry) == 1 and not ranks:
        return row_of(next(iter(entry.values())), labels)
    is_name = isinstance(entry, str) and (labels.names or not entry.isdecimal())
    if is_name or (ranks and isinstance(entry, str | int)):
        return np.array([labels.number(entry)], np.float64)
    if (ranking := _ranking(entry, ranks)) is not None:
        if not ranking or not all(isinstance(score, int | float) and 0 <= score <= 1 for _, score in ranking):
            raise ValueError
        return labels.row(ranking)
    if isinstance(entry, dict):
        return _among_outputs(entry)
    row = np.array(entry, np.float64, ndmin=1)
    if row.ndim > 1 or not row.size or (ranks and row.size != labels.count):
        raise ValueError
    return row


def _squeezed(entry: Any) -> Any:
    return _squeezed(entry[0]) if isinstance(entry, list) and len(entry) == 1 else entry


def _ranking(entry: Any, ranks: bool) -> list[tuple[object, Any]] | None:
    """The labels that an entry names, with their scores."""
    match entry:
        case [dict(), *_]:
            return [pair for item in entry for pair in _pairs(item) or item.items()]
        case dict() if pairs := _pairs(entry):
            return pairs
        case dict() if entry and (ranks or all(isinstance(value, float) for value in entry.values())):
            return list(entry.items())
    return None


def _pairs(entry: Mapping[str, Any]) -> list[tuple[object, Any]]:
    """Of a label beside its score, or of a list of labels beside theirs."""
    named = {key.lower(): value if isinstance(value, list) else [value] for key, value in entry.items()}
    labels, scores = (next((named[key] for key in keys if key in named), []) for keys in (LABEL_KEYS, SCORE_KEYS))
    all_scores = any(len(value) > len(scores) for value in named.values())  # are in another output
    return list(zip(labels, scores, strict=True)) if len(labels) == len(scores) and not all_scores else []


def _among_outputs(outputs: Mapping[str, Any]) -> NDArray[np.float64]:
    # Sorted, as TensorFlow Serving keeps no order.
    values = {name: _squeezed(outputs[name]) for name in sorted(outputs)}
    vectors = {
        name: np.array([value], np.float64)
        for name, value in values.items()
        if isinstance(value, list) and not any(isinstance(item, str) for item in value[:1])
    }
    return table_of(vectors, 1)[0].numpy()
