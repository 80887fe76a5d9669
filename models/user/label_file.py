"""Reads a table of file names and labels, as people type it and as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from charset_normalizer import from_bytes

from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Label, as_label, plain
from querybench.models.user.photographs import SUFFIXES

MAX_BYTES = 2**28
SEPARATORS = ",;\t| "
SNIFFED_LINES = 200
LABEL_HEADERS = ("label", "labels", "labelid", "classid", "classindex", "class", "target", "classname", "category", "y")

Row = tuple[int, list[str]]  # with its line number


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise QuerybenchError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. List only the images to attack.")
    if not (text := from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()):
        raise QuerybenchError(f"{path} is not text. Save it as CSV in UTF-8.")
    return str(text)


class _Files:
    """Finds a file by its path, by the end of it, or by either without the suffix, where only one fits."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact, self._loose = set(names), dict[str, str | None]()
        for name in names:
            path = PurePosixPath(plain(name))
            for key in {str(path), str(path.with_suffix("")), path.name, path.stem, str(as_label(path.stem))}:
                self._loose[key] = None if key in self._loose else name

    def find(self, cell: str) -> str | None:
        if cell in self._exact:
            return cell
        parts = plain(cell).replace("\\", "/").split("/")[-32:]
        endings = ["/".join(parts[first:]) for first in range(len(parts))]
        return next(filter(None, map(self._loose.get, (*endings, str(as_label(cell))))), None)


def read_labels(path: Path, names: Sequence[str]) -> dict[str, Label]:
    """The label of each of `names` that the table lists."""
    text, files = read_text(path), _Files(names)
    head = "\n".join([line for line in text.splitlines() if line.strip()][:SNIFFED_LINES])
    separator = max(SEPARATORS, key=lambda mark: _file_columns(_rows(head, mark, path), files).total() > 0)
    rows = _rows(text, separator, path)
    if not (votes := _file_columns(rows[:SNIFFED_LINES], files)):
        raise QuerybenchError(
            f"{path} names none of the images beside it, or gives them no label. Write rows such as `{names[0]},3`."
        )
    column = max(votes, key=lambda each: (_has_suffixes(rows, each), _distinct(rows, each, files), -each))
    listing = [number for number, (_, row) in enumerate(rows) if files.find(_cell(row, column))]
    first, last = listing[0], listing[-1] if _has_suffixes(rows, column) else len(rows)
    labelled = _label_column(path, rows[first - 1][1] if first else [], [row for _, row in rows[first:]], column)

    labels: dict[str, Label] = {}
    for number, (line, row) in enumerate(rows):
        cell, label = _cell(row, column), as_label(_cell(row, labelled))
        if not (name := files.find(cell)):
            # Above the list there may be a title, below it a total, and within it the header again.
            if _is_image_name(cell) or (first < number < last and cell and label != "" and row != rows[first - 1][1]):
                raise QuerybenchError(f"{path}, line {line}: {cell!r} is not one image of the folder. Correct the row.")
        elif label == "":
            raise QuerybenchError(f"{path}, line {line}: {cell!r} has no label. Give it one, or delete the row.")
        elif plain(str(labels.setdefault(name, label))) != plain(str(label)):
            raise QuerybenchError(f"{path}, line {line}: {cell!r} has another label further up. Keep only one.")
    return labels


def _rows(text: str, separator: str, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise QuerybenchError(
            f"{path}, line {reader.line_num}: {error}. Look for a quotation mark left open."
        ) from error
    return [(line, row) for line, row in rows if any(row)]


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _is_image_name(cell: str) -> bool:
    return PurePosixPath(cell.lower()).suffix in SUFFIXES


def _file_columns(rows: list[Row], files: _Files) -> Counter[int]:
    full = (row for _, row in rows if sum(map(bool, row)) > 1)
    return Counter(column for row in full for column, cell in enumerate(row) if files.find(cell))


def _has_suffixes(rows: list[Row], column: int) -> bool:
    return any(_is_image_name(_cell(row, column)) for _, row in rows[:SNIFFED_LINES])


def _distinct(rows: list[Row], column: int, files: _Files) -> int:
    return len({files.find(_cell(row, column)) for _, row in rows[:SNIFFED_LINES]} - {None})


def _label_column(path: Path, header: list[str], rows: list[list[str]], file_column: int) -> int:
    filled = {column for row in rows for column, cell in enumerate(row) if cell and _cell(row, file_column)}
    others = sorted(filled - {file_column})
    titles = {column: re.sub(r"[\W_]", "", plain(_cell(header, column))) for column in others}
    if len(others) == 1:
        return others[0]
    for known in LABEL_HEADERS:
        if len(named := [column for column in others if titles[column] == known]) == 1:
            return named[0]
    raise QuerybenchError(f"{path} has {len(others)} columns beside the file names. Head one of them `label`.")
