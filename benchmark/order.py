"""How a run's cells are to be run. It holds no model, so it can be sent to another process or machine."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from querybench.benchmark.cells import Cell
from querybench.benchmark.planning import Planner
from querybench.benchmark.presets import PRESETS
from querybench.benchmark.supplies import Supplies
from querybench.models.errors import QuerybenchError


@dataclass(frozen=True, kw_only=True)
class Order:
    preset: str
    device: torch.device
    reports: Path
    images: int | None = None  # None for the preset's; likewise the budget
    budget: int | None = None
    seed: int = 0
    batch_size: int | None = None
    precision: str = "float32"
    threads: int | None = None

    @classmethod
    def of(cls, options: Namespace, preset: str, device: torch.device, folder: Path) -> "Order":
        """From the plugin's options, which were given in `folder`."""
        return cls(
            preset=preset,
            device=device,
            reports=folder / options.reports.expanduser(),
            images=options.images,
            budget=options.max_queries,
            seed=options.seed,
            batch_size=options.batch_size,
            precision=options.precision,
            threads=options.threads,
        )

    @contextmanager
    def planner(self, notify: Callable[[str], None], loading_on: torch.device | None = None) -> Iterator[Planner]:
        """Threads change the rounding. With one, a cell's outcomes do not depend on how the cells are spread."""
        preset, before = PRESETS[self.preset], torch.get_num_threads()
        torch.set_num_threads(self.threads or (1 if self.device.type == "cpu" else before))
        try:
            with closing(Supplies(preset, loading_on or self.device, notify, self.precision)) as supplies:
                yield Planner(
                    preset=preset,
                    supplies=supplies,
                    device=self.device,
                    images=self.images,
                    budget=self.budget,
                    seed=self.seed,
                    batch_size=self.batch_size,
                )
        finally:
            torch.set_num_threads(before)


def readings_asked(cells: list[Cell], options: Namespace) -> list[Cell]:
    if options.as_released and not all(cell.published for cell in cells):
        raise QuerybenchError("The claims have the released attack as simulator_frozen. Leave out --as-released.")
    return [cell.readings[-1] if options.as_released else cell for cell in cells]
