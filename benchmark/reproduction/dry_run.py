"""`--dry-run`: the hours of a selection on this device, and what has to be downloaded or trained first."""

from collections import defaultdict

from tabulate import tabulate

from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.verdicts import MIN_IMAGES
from querybench.benchmark.records.format import Grade
from querybench.benchmark.reproduction.planning import using_threads
from querybench.benchmark.reproduction.preparation import Need, find_needs
from querybench.benchmark.reproduction.presets import PRESETS
from querybench.benchmark.reproduction.workload import seconds_per_image
from querybench.benchmark.training.costs import describe_duration
from querybench.models.parts import parts_of

HOUR = 3600


def hours_by_cell(spec: RunSpec, cells: list[Cell]) -> str:
    preset = PRESETS[spec.preset]
    rows = []
    by_attack: dict[str, float] = defaultdict(float)
    ready = []  # the hours of each cell that can get a verdict now
    with using_threads(spec):
        for cell in cells:
            chosen = preset.models_for(cell)
            images = preset.images_for(cell, spec.images)[1]
            budget = spec.max_queries or preset.budget_for(cell)
            hours = images * seconds_per_image(cell, chosen, budget, spec.device) / HOUR
            parts = [part for each in chosen.values() if not each.obtainable for part in parts_of(each.model)]
            untrained = ", ".join(part.name for part in parts if not part.weights.on_disk())
            rows.append((cell.label, images, hours, untrained))
            by_attack[cell.attack] += hours
            is_real = all(each.obtainable and each.grade is not Grade.STAND_IN for each in chosen.values())
            if is_real and images >= MIN_IMAGES and _is_as_published(cell, spec):
                ready.append(hours)
        needs = find_needs(cells, preset, spec.images, spec.device)
    total = ("all", None, sum(by_attack.values()), "")
    sections = [
        tabulate([*rows, total], ("Cell", "Images", "Hours", "Still to train"), floatfmt=",.3f", intfmt=","),
        _shares(by_attack),
        _still_needed([need for need in needs if need.action != "ready"]),
        f"{len(ready)} of the {len(cells)} cells can get a verdict with no training, in {sum(ready):,.1f} hours.\n"
        "The hours are for one cell at a time, with the paper's counts.",
    ]
    return "\n\n".join(sections)


def _is_as_published(cell: Cell, spec: RunSpec) -> bool:
    whole = spec.max_queries in (None, cell.paper.budget) and spec.precision == "float32"
    return whole and cell.published is not None and cell.has_published_settings


def _shares(by_attack: dict[str, float]) -> str:
    total = sum(by_attack.values())
    rows = [(attack, hours, 100 * hours / total) for attack, hours in by_attack.items()]
    return tabulate(rows, ("Attack", "Hours", "Share, %"), floatfmt=("", ",.3f", ".0f"))


def _still_needed(needs: list[Need]) -> str:
    if not needs:
        return "Nothing has to be downloaded or trained."
    totals = [f"In all, that is {sum(need.size for need in needs) / 1e6:,.0f} MB on disk"]
    if seconds := sum(need.seconds for need in needs):
        totals.append(f"{describe_duration(seconds)} of training")
    return f"{needs_table(needs)}\n\n{' and '.join(totals)}."


def needs_table(needs: list[Need]) -> str:
    rows = [
        (need.name, need.grade, need.size / 1e6, need.action, describe_duration(need.seconds) if need.seconds else "")
        for need in needs
    ]
    return tabulate(rows, ("Needs", "Grade", "MB as float32", "To do", "Time"), floatfmt=",.1f")
