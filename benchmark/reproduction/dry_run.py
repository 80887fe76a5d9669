"""`--dry-run`: the hours of a selection on this device, cell by cell."""

from tabulate import tabulate

from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.reproduction.options import RunOptions
from querybench.benchmark.reproduction.presets import PRESETS, best_obtainable, networks_of
from querybench.benchmark.reproduction.workload import seconds_per_image
from querybench.models.parts import parts_of

HEADERS = ("Cell", "Images", "Hours", "Still to train")


def hours_by_cell(options: RunOptions, cells: list[Cell]) -> str:
    preset, rows = PRESETS[options.preset], []
    with options.using_threads():
        for cell in cells:
            chosen = {
                role: best_obtainable(preset.candidates(name, cell.dataset)) for role, name in networks_of(cell).items()
            }
            models = {role: each.model for role, each in chosen.items()}
            images = preset.images_for(cell, options.images)[1]
            seconds = images * seconds_per_image(
                cell, models, options.budget or preset.budget_for(cell), options.device
            )
            parts = [part for each in chosen.values() if not each.obtainable for part in parts_of(each.model)]
            rows.append(
                (
                    cell.label,
                    images,
                    seconds / 3600,
                    ", ".join(part.name for part in parts if not part.weights.on_disk()),
                )
            )
    table = tabulate([*rows, ("all", None, sum(row[2] for row in rows), "")], HEADERS, floatfmt=",.3f", intfmt=",")
    return (
        f"{table}\n\nThat is for one cell at a time, with the paper's counts. `querybench prepare` times the trainings."
    )
