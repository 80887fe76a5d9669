"""Settles what the options of a run of cells leave open. The result can be sent to another process or machine."""

from argparse import Namespace
from pathlib import Path

import torch

from querybench.benchmark.engine.spec import RunSpec, keywords_of
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reproduction.presets import PRESETS, Preset, choose_preset
from querybench.models.errors import QuerybenchError

# These flags have been turned into cells.
IN_THE_CELLS = ("seeds", "settings")


def spec_of(arguments: Namespace, preset: str, device: torch.device, folder: Path) -> RunSpec:
    """From the plugin's options, which were given in `folder`."""
    keywords = {name: value for name, value in keywords_of("run", vars(arguments)).items() if name not in IN_THE_CELLS}
    keywords.update(preset=preset, device=device, out=folder / arguments.reports.expanduser())
    return RunSpec(**keywords)


def readings_asked(cells: list[Cell], arguments: Namespace) -> list[Cell]:
    if arguments.as_released and any(cell.is_study for cell in cells):
        raise QuerybenchError("The claims have the released attack as simulator_frozen. Leave out --as-released.")
    return [cell.readings[-1] if arguments.as_released else cell for cell in cells]


def preset_asked(cells: list[Cell], arguments: Namespace, device: torch.device) -> tuple[Preset, str]:
    """The preset, and why."""
    if not arguments.minutes:
        return choose_preset(arguments.preset, cells, device, arguments.images)
    if arguments.preset not in (None, "paper") or arguments.max_queries or arguments.precision != "float32":
        raise QuerybenchError(
            "--minutes is for cells that can be compared with the paper. "
            "Leave out --preset, --max-queries and --precision."
        )
    return PRESETS["paper"], "--minutes is for cells that can be compared with the paper"
