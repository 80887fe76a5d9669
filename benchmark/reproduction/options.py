"""How a run's cells are to be run. It holds no model, so it can be sent to another process or machine."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reproduction.loading import Loader
from querybench.benchmark.reproduction.planning import Planner
from querybench.benchmark.reproduction.presets import PRESETS, Preset, choose_preset
from querybench.methods.vocabulary import Runtime
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    preset: str
    device: torch.device
    reports: Path
    images: int | None = None  # None for the preset's; likewise the budget
    budget: int | None = None
    seed: int = 0
    batch_size: int | None = None
    precision: str = "float32"
    runtime: Runtime = "auto"
    threads: int | None = None

    @classmethod
    def of(cls, arguments: Namespace, preset: str, device: torch.device, folder: Path) -> "RunOptions":
        """From the plugin's options, which were given in `folder`."""
        return cls(
            preset=preset,
            device=device,
            reports=folder / arguments.reports.expanduser(),
            images=arguments.images,
            budget=arguments.max_queries,
            seed=arguments.seed,
            batch_size=arguments.batch_size,
            precision=arguments.precision,
            runtime=arguments.runtime,
            threads=arguments.threads,
        )

    @contextmanager
    def using_threads(self) -> Iterator[None]:
        """On a CPU a cell has one by default, and the other cores are for other cells."""
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads or (1 if self.device.type == "cpu" else before))
        try:
            yield
        finally:
            torch.set_num_threads(before)

    @contextmanager
    def planner(self, notify: Callable[[str], None], loading_on: torch.device | None = None) -> Iterator[Planner]:
        preset = PRESETS[self.preset]
        loader = Loader(preset, loading_on or self.device, notify, self.precision, self.runtime)
        with self.using_threads(), closing(loader):
            yield Planner(
                preset=preset,
                loader=loader,
                device=self.device,
                images=self.images,
                budget=self.budget,
                seed=self.seed,
                batch_size=self.batch_size,
            )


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
