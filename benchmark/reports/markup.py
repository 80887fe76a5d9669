"""The output formats. Every value that reaches a page is escaped, so text stays text."""

import csv
import html
import io
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import jinja2
from tabulate import tabulate

TERMINAL_WIDTH, NARROWEST_NAME = 80, 10
PAGE_LETTERS = 200  # across a LaTeX page, in the type of its small tables
LATEX_CHARACTERS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "–": "--",
        "†": r"\ensuremath{^\dagger}",
        "÷": r"\ensuremath{\div}",
        "±": r"\ensuremath{\pm}",
        "ε": r"\ensuremath{\varepsilon}",
        "ℓ": r"\ensuremath{\ell}",
        "₂": r"\ensuremath{_2}",
        "∞": r"\ensuremath{_\infty}",
    }
)
# An underscore inside a word is already plain text.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")

# XML admits no control character, and those that turn the direction of writing would reorder our own words.
HTML_UNSHOWN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


@dataclass(frozen=True)
class Annex:
    """A table of plain text. Every table on a page is one, but for the papers' own."""

    title: str
    reading: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


class Markup(str):
    """Text that is already in the output format."""


def escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(text.split()))


def _code_point(match: re.Match[str]) -> str:
    return f"U+{ord(match[0]):04X}"


def escape_html(text: str) -> str:
    return html.escape(HTML_UNSHOWN.sub(_code_point, " ".join(text.split())))


def escape_latex(text: str) -> str:
    # pdflatex stops at most other characters, so those are spelt as their code points.
    spelt = re.sub(r"[^ -~–†÷±εℓ₂∞]", _code_point, " ".join(text.split()))
    return spelt.translate(LATEX_CHARACTERS)


def as_text(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """For a terminal. The first column wraps to leave room for the others."""
    taken = len(tabulate([row[1:] for row in rows], headers[1:], disable_numparse=True).split("\n")[1])
    width = max(NARROWEST_NAME, TERMINAL_WIDTH - taken - 2)
    return tabulate([(textwrap.fill(name, width), *others) for name, *others in rows], headers, disable_numparse=True)


def as_json(contents: dict[str, object]) -> bytes:
    return f"{json.dumps(contents, indent=2)}\n".encode()


def as_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows([columns, *(map(_no_formula, row) for row in rows)])
    return text.getvalue().encode("utf-8-sig")


def _no_formula(value: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _latex_columns(rows: Sequence[Sequence[str]]) -> str:
    """The widest columns wrap, if the table would not fit the page otherwise."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    most = max(each for each in range(PAGE_LETTERS) if sum(min(width, each) + 3 for width in widths) <= PAGE_LETTERS)
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{most / PAGE_LETTERS:.3f}\linewidth}}"
    return "".join("l" if width <= most else wrapped for width in widths)


@dataclass(frozen=True)
class Format:
    suffix: str
    escape: Callable[[str], str]
    table_style: str = "plain"

    @cached_property
    def _environment(self) -> jinja2.Environment:
        return jinja2.Environment(
            loader=jinja2.PackageLoader("querybench.benchmark.reports"),
            # LaTeX is full of Jinja's usual braces.
            block_start_string="<%",
            block_end_string="%>",
            variable_start_string="<<",
            variable_end_string=">>",
            comment_start_string="<#",
            comment_end_string="#>",
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: value if isinstance(value, Markup) else self.escape(str(value)),
        )

    def render(self, template: str, **context: object) -> str:
        return self._environment.get_template(f"{template}.{self.suffix}.jinja").render(table=self._table, **context)

    def _table(self, annex: Annex) -> Markup:
        head, *body = [[self.escape(value) for value in row] for row in (annex.headers, *annex.rows)]
        text = tabulate(body, head, tablefmt=self.table_style, disable_numparse=True)
        if self is LATEX:  # tabulate's own longtable style would escape the values a second time, and never wrap.
            columns, lines = _latex_columns([annex.headers, *annex.rows]), text.splitlines()[1:-1]
            text = "\n".join([rf"\begin{{longtable}}{{{columns}}}", *lines, r"\end{longtable}"])
        return Markup(text)


MARKDOWN = Format("md", escape_markdown, "github")
HTML = Format("html", escape_html)
LATEX = Format("tex", escape_latex, "latex_raw")
FORMATS = (MARKDOWN, LATEX)
