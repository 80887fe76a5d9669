"""Reads the names of a model's classes, in the forms in which people and training tools save them."""

import ast
import csv
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path

from querybench.models.data.text import Label, as_label, bare, read_text
from querybench.models.errors import QuerybenchError
from querybench.models.loading.outputs import MAX_CLASSES

NAME_HEADING = re.compile(r"(class|label|category|display)?names?|class(es)?|labels?|categor(y|ies)")
NUMBER_HEADING = re.compile(r"(class|label|category)?(id|idx|index|no|number)|class|label")
SEPARATORS = "\t;|,"
COMMENTS = ("# ", "//", "```")
TITLE_LINES = 10  # above a header
NUMBER = r"(?P<number>\d{1,9}(?:\.0+)?)"
MARK = r"\s*[:=,;|\t]\s*"
# With a mark between them, a number is surely the class's. With a space it may be part of a name, as in `20 km/h`.
MARKED = (
    rf"""["'(]?{NUMBER}["']?(?:{MARK}|[.)]\s+|\s+[-–]\s+)(?P<name>.+)""",
    rf"""(?P<name>.+?){MARK}["']?{NUMBER}["']?""",
)
SPACED = (rf"{NUMBER}\s+(?P<name>.+)", rf"(?P<name>.+?)\s+{NUMBER}")
ONE_TO_A_LINE = "Write the names in the order of the model's classes, one to a line."


def read_classes(given: int | str | os.PathLike[str] | Sequence[str] | None) -> tuple[int | None, Sequence[str]]:
    """How many classes the user says there are, and their names."""
    if given is None:
        return None, ()
    if isinstance(given, Integral | str) and re.fullmatch(r"-?\d+", str(given)):
        count, names = int(given), []
    else:
        names = _names(given)
        count = len(names)
    if not 2 <= count <= MAX_CLASSES:
        raise QuerybenchError(
            f"Give --classes a number from 2 to {MAX_CLASSES:,}, or a file with their names in order, one to a line."
        )
    return count, names


def _names(given: object) -> list[str]:
    """From a file, from names with commas between them, or from a list or a dict."""
    if not isinstance(given, str | os.PathLike):
        return _from_value(given, "--classes")
    if os.path.isfile(path := Path(given).expanduser()):  # noqa: PTH113 (Path's own raises if the text is long.)
        return _from_text(read_text(path), str(path))
    if "," in str(given):
        return _from_text(str(given), "--classes")
    raise QuerybenchError(f"There is no file {path}. Give --classes a file, names with commas between, or a number.")


def _from_text(text: str, source: str) -> list[str]:
    lines = [
        line for line in map(str.strip, text.splitlines()) if line.strip(SEPARATORS) and not line.startswith(COMMENTS)
    ]
    if literal := re.fullmatch(r"(?:\w+\s*[:=]\s*)?([\[{].*[\]}]);?", "\n".join(lines), re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _from_value(parse(literal[1]), source)
    if literal or (lines and lines[0].startswith(("{", "[", "<"))):
        raise QuerybenchError(f"{source} is neither valid JSON nor a plain list. {ONE_TO_A_LINE}")
    if len(lines) == 1:
        lines = _cells(lines[0], next((mark for mark in SEPARATORS if mark in lines[0]), " "), source)
    elif names := _from_table(lines, source):
        return names
    lines = [name for line in lines if (name := _unquoted(line.removeprefix("- ")))]
    return _from_lines(lines[1:] if lines and NAME_HEADING.fullmatch(bare(lines[0])) else lines, source)


def _from_value(value: object, source: str) -> list[str]:
    if isinstance(value, Mapping):
        for key in ("id2label", "label2id", *value):
            if isinstance(value.get(key), Mapping | list) and (key in ("id2label", "label2id") or _heads_names(key)):
                return _from_value(value[key], source)
        for pairs in (value.items(), [(number, name) for name, number in value.items()]):
            if all(isinstance(as_label(str(number)), int) for number, _ in pairs):
                return _in_order([(as_label(str(number)), _name(name, source)) for number, name in pairs], source)
    elif isinstance(value, Iterable) and not isinstance(value, set | frozenset):
        return [name for each in value if (name := _name(each, source))]
    raise QuerybenchError(f"{source} holds no names in order, nor names with numbers. {ONE_TO_A_LINE}")


def _heads_names(heading: object) -> bool:
    return bool(NAME_HEADING.fullmatch(bare(str(heading))))


def _name(value: object, source: str) -> str:
    if value is None or isinstance(value, Mapping):
        raise QuerybenchError(f"{source} has {str(value)[:60]} where a name should be. {ONE_TO_A_LINE}")
    # Keras gives each class of ImageNet a WordNet id and a name.
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()


def _from_table(lines: list[str], source: str) -> list[str] | None:
    """If there is a header of several columns."""
    for above, line in enumerate(lines[:TITLE_LINES]):
        for mark in SEPARATORS:
            header = [bare(cell) for cell in line.split(mark)]
            if sum(map(bool, header)) < 2 or not any(map(_heads_names, header)) or any(map(str.isdecimal, header)):
                continue
            rows = [row for each in lines[above + 1 :] if list(map(bare, row := _cells(each, mark, source))) != header]
            columns = [[row[n] if n < len(row) else "" for row in rows] for n in range(len(header))]
            numeric = [all(isinstance(as_label(cell), int) for cell in column) for column in columns]
            named = [n for n, heading in enumerate(header) if _heads_names(heading) and not numeric[n]]
            if not named or not all(names := columns[max(named, key=lambda n: "name" in header[n])]):
                raise QuerybenchError(f"{source} has a header, but no column that names every class. {ONE_TO_A_LINE}")
            if len(header) == 2 and numeric[0]:  # The commas of `tench, Tinca tinca` are often left without quotes.
                names = [f"{mark} ".join(filter(None, row[1:])) for row in rows]
            numbered = [n for n in range(len(header)) if numeric[n]]
            headed = [n for n in numbered if NUMBER_HEADING.fullmatch(header[n])]
            if not numbered:
                return names
            return _in_order(list(zip(map(as_label, columns[(headed or numbered)[0]]), names, strict=True)), source)
    return None


def _from_lines(lines: list[str], source: str) -> list[str]:
    for pattern in (*MARKED, *SPACED):
        matches = [re.fullmatch(pattern, line) for line in lines]
        pairs = [(as_label(match["number"]), _unquoted(match["name"])) for match in matches if match]
        if 2 * len(pairs) <= len(lines):
            continue
        first = next(number for number, match in enumerate(matches) if match)  # A title may stand above.
        odd = [line for line, match in zip(lines[first:], matches[first:], strict=True) if not match]
        if pattern in MARKED and odd:
            raise QuerybenchError(f"{source} numbers its classes, but not {odd[0]!r}. Number every line, or none.")
        # Without their numbers, `stage 1` and `stage 2` would be the same, as only a few of ImageNet's names are.
        distinct = len({name for _, name in pairs}) > 0.9 * len(pairs)
        if pattern in MARKED or (distinct and not odd and not _gap(pairs)):
            return _in_order(pairs, source)
    return lines


def _gap(pairs: list[tuple[Label, str]]) -> list[int]:
    numbers = {number for number, _ in pairs}
    first = 0 if 0 in numbers else 1
    return [number for number in range(first, first + len(pairs)) if number not in numbers]


def _in_order(pairs: list[tuple[Label, str]], source: str) -> list[str]:
    if gap := _gap(pairs):
        raise QuerybenchError(f"{source} numbers {len(pairs):,} classes, but none is {gap[0]}. List each class once.")
    return [name for _, name in sorted(pairs)]


def _cells(line: str, mark: str, source: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))]
    except csv.Error as error:
        raise QuerybenchError(f"{source} has a line that cannot be read ({error}). {ONE_TO_A_LINE}") from error


def _unquoted(text: str) -> str:
    text = text.strip().strip(SEPARATORS).strip()
    quoted = re.fullmatch(r""""([^"]*)"|'([^']*)'""", text)
    return quoted[quoted.lastindex or 0].strip() if quoted else text
