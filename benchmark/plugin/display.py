"""What a run shows in the terminal."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import pytest
from tabulate import tabulate
from tqdm import tqdm

from querybench.benchmark.cells import Cell
from querybench.benchmark.planning import Planner
from querybench.benchmark.reports.figures import comparison_headers, comparison_row
from querybench.benchmark.results import Result

PRESET_NOTES = {
    "quick": "Its small stand-in models give figures that cannot be compared with the published ones.",
    "paper": "It uses the paper's architectures, and downloads the public weights that are missing.",
}


class Display:
    def __init__(self, config: pytest.Config, cells: list[Cell]) -> None:
        self._config = config
        self._terminal: pytest.TerminalReporter = config.pluginmanager.get_plugin("terminalreporter")  # type: ignore[assignment]
        self._cell_count, self._cells_shown = len(cells), 0
        self._prepare = ["querybench", "prepare", *(["--studies"] if not all(cell.published for cell in cells) else [])]
        self.written: list[Path] = []
        self.outranked: list[Cell] = []
        self.problem: str | None = None

    @property
    def prepare_command(self) -> str:
        options = self._config.option
        given = {"-k": options.keyword, "--preset": options.preset, "--images": options.images}
        return shlex.join([*self._prepare, *(str(part) for pair in given.items() if pair[1] for part in pair)])

    def header(self, planner: Planner, why: str) -> None:
        preset = planner.preset.name
        other = "paper" if preset == "quick" else "quick"
        command = shlex.join(["pytest", *_without_preset(self._config.invocation_params.args), "--preset", other])
        self.notice(f"preset {preset} on {planner.device}, because {why}.")
        self.notice(PRESET_NOTES[preset])
        self.notice(f"For the {other} preset: {command}")
        self._terminal.showfspath = False  # Each cell gets a line of its own.

    def notice(self, text: str) -> None:
        self._terminal.write_line(f"querybench: {text}")

    @contextmanager
    def progress(self, cell: Cell, images: int) -> Iterator[Callable[[int], object]]:
        with self._uncaptured():
            self._start_line()
            with tqdm(total=images, desc=cell.name, unit="image", leave=False, disable=None) as bar:
                yield bar.update

    def waiting(self, cell: Cell) -> None:
        with self._uncaptured():
            self._start_line()
            self.notice(f"waiting for another process, which is running {cell.name}")

    def cell_line(self, cell: Cell, status: str) -> None:
        self._cells_shown += 1
        if self._terminal.verbosity == 0:
            with self._uncaptured():
                self._start_line()
                self._terminal.write(f"{self._cells_shown}/{self._cell_count} {cell.name}: {status} ", flush=True)

    def closing(self, results: list[Result], skipped: dict[Cell, str]) -> None:
        for headers, alike in groupby(results, lambda result: comparison_headers(result.cell)):
            self._terminal.write_sep("=", "ours (published)")
            rows = [comparison_row(result) for result in alike]
            self._terminal.write_line(tabulate(rows, headers, disable_numparse=True))
            self._terminal.write_line("")
        for reason, count in Counter(skipped.values()).items():
            self.notice(f"{count} skipped. {reason}")
        if skipped:
            self.notice(f"To get what they need: {self.prepare_command}")
        if self.written:
            pages = [path for path in self.written if path.suffix == ".md"]
            self.notice(f"wrote {', '.join(path.name for path in pages)}, with LaTeX and plots, in {pages[0].parent}")
        for cell in self.outranked:
            self.notice(f"For {cell.name} the pages show another record, of a better grade or a later run.")
        if self.problem:
            self._terminal.write_line(f"querybench: {self.problem}", red=True)

    def _start_line(self) -> None:
        if self._config.get_terminal_writer().width_of_current_line:
            self._terminal.write("\n", flush=True)

    def _uncaptured(self) -> AbstractContextManager[None]:
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        uncaptured: AbstractContextManager[None] = capture.global_and_fixture_disabled()
        return uncaptured


def _without_preset(arguments: tuple[str, ...]) -> list[str]:
    pairs = zip(("", *arguments), arguments, strict=False)
    return [argument for before, argument in pairs if before != "--preset" and not argument.startswith("--preset")]
