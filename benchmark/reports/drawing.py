"""Matplotlib takes a second to load and up to one for a plot, so it draws only what its records have changed."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from querybench.benchmark.records.format import Record
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.curves import STYLES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN_BY = f"Matplotlib {version('matplotlib')}, Pillow {version('pillow')}"
RELEASE = version("querybench")
MOST_CURVES = len(STYLES)
PAGE_WIDTH = 6.9  # inches, of both columns


def style(number: int) -> dict[str, Any]:
    """As in the SVG curves, so that print can tell them apart. Any beyond those are grey."""
    if number >= MOST_CURVES:
        return {"color": "0.75", "zorder": 1}
    colour, dashes, _ = STYLES[number]
    pattern = "solid" if dashes == "none" else (0, [int(each) / 2 for each in dashes.split()])
    return {"color": colour, "linestyle": pattern, "marker": "os^Dvx+"[number], "markersize": 5}


def add_legend(figure: "Figure", columns: int = 4) -> None:
    named = {str(line.get_label()): line for axes in figure.axes for line in axes.lines if line.get_marker() != "None"}
    named = {name.replace("$", r"\$"): line for name, line in named.items() if not name.startswith("_")}
    figure.legend(list(named.values()), list(named), loc="outside lower center", ncols=columns, frameon=False)


@dataclass(frozen=True)
class Drawing:
    title: str
    records: list[Record]
    draw: Callable[["Figure"], None]  # It sets the figure's size too.

    def file(self, kind: str = "png") -> Costly:
        shown = [(record.experiment.key, record.finished_at.isoformat()) for record in self.records]
        return Costly(f"{RELEASE} {DRAWN_BY} {self.title} {shown}", partial(self._render, kind))

    def _render(self, kind: str) -> bytes:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        metadata = {"Software": DRAWN_BY} if kind == "png" else {"CreationDate": None}
        # Publishers refuse the Type 3 fonts of the default.
        with rc_context({"pdf.fonttype": 42, "font.size": 9}), warnings.catch_warnings():
            # A user's names may be in any script. The page has them.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.draw(figure := Figure(layout="constrained"))
            figure.suptitle(self.title, parse_math=False, fontsize=9)
            figure.savefig(image := io.BytesIO(), format=kind, dpi=100, metadata=metadata)
        return image.getvalue()
