"""The recorded runs in reports/reference."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.records.written import Costly
from querybench.benchmark.reports.ablation_plots import ablation_plots
from querybench.benchmark.reports.render import render_files

REFERENCE = Path(__file__).parents[1] / "reports/reference"
PROSE = {"README.md", "findings.md"}


def drawn_by(png):
    return Image.open(io.BytesIO(png)).info["Software"]


def test_every_page_is_what_its_records_give_byte_for_byte():
    rendered = render_files(RecordStore(REFERENCE).records())
    paths = (path for pattern in ("*.*", "figures/*", "fragments/*", "runs/*") for path in REFERENCE.glob(pattern))
    stored = {path.relative_to(REFERENCE).as_posix() for path in paths}
    assert stored - PROSE == rendered.keys(), "Delete the files that no page shows any more."
    for name, contents in rendered.items():
        contents = contents.make() if isinstance(contents, Costly) else contents
        committed = (REFERENCE / name).read_bytes()
        # Another release of Matplotlib or Pillow gives other bytes for the same plot.
        if not name.endswith(".png") or drawn_by(contents) == drawn_by(committed):
            assert contents == committed, f"Run `querybench report --reports reports/reference` to renew {name}."


def test_figure_3_has_room_for_the_legends_of_both_goals():
    (drawing,) = ablation_plots(RecordStore(REFERENCE).records()).values()
    drawing.draw(figure := Figure(layout="constrained"))
    figure.draw_without_rendering()
    assert [len(axes.get_legend().get_texts()) for axes in figure.axes] == [3, 2, 2, 2]
    assert all(axes.get_legend().get_window_extent().x1 <= axes.get_window_extent().x1 for axes in figure.axes)
