"""`--dry-run`: the hours of a selection on this device, cell by cell."""

from tabulate import tabulate

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reproduction.options import RunOptions
from querybench.benchmark.reproduction.presets import PRESETS
from querybench.benchmark.reproduction.workload import seconds_per_image
from querybench.models.parts import parts_of

HEADERS = ("Cell", "Images", "Hours", "Still to train")


def hours_by_cell(options: RunOptions, cells: list[Cell]) -> str:
    preset, rows = PRESETS[options.preset], []
    with options.using_threads():
        for cell in cells:
            chosen, images = preset.models_for(cell), preset.images_for(cell, options.images)[1]
            seconds = seconds_per_image(cell, chosen, options.budget or preset.budget_for(cell), options.device)
            parts = [part for each in chosen.values() if not each.obtainable for part in parts_of(each.model)]
            untrained = ", ".join(part.name for part in parts if not part.weights.on_disk())
            rows.append((cell.label, images, images * seconds / 3600, untrained))
    table = tabulate([*rows, ("all", None, sum(row[2] for row in rows), "")], HEADERS, floatfmt=",.3f", intfmt=",")
    return (
        f"{table}\n\nThat is for one cell at a time, with the paper's counts. `querybench prepare` times the trainings."
    )
