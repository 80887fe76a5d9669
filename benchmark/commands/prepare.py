"""`querybench prepare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from querybench.benchmark.commands.cells import add_selection


def configure(parser: ArgumentParser) -> None:
    add_selection(parser)
    add = parser.add_argument
    add("--from", dest="download", type=Path, metavar="DIR", help="import the authors' files from DIR")
    add("--present-only", action="store_true", help="under quick, leave out TinyImageNet unless it is on disk")
    add("--yes", action="store_true", help="do not ask before more than half an hour of training")
    parser.set_defaults(run=_prepare)


def _prepare(options: Namespace) -> None:
    from tabulate import tabulate

    from querybench.benchmark.engine.devices import choose_device
    from querybench.benchmark.plugin.collection import collect_cells
    from querybench.benchmark.reproduction.importing import import_authors_files
    from querybench.benchmark.reproduction.preparation import find_needs
    from querybench.benchmark.reproduction.presets import choose_preset
    from querybench.benchmark.training.consent import ask_if_long
    from querybench.benchmark.training.costs import describe_duration
    from querybench.models.datasets import DATASETS
    from querybench.models.weights import AUTHORS_FILES

    cells, run = collect_cells(options.benchmark_options, studies=options.studies)
    device = choose_device(run.device)
    for path in import_authors_files(options.download.expanduser()) if options.download else ():
        print(f"imported {path}")
    preset, why = choose_preset(run.preset, cells, device, run.images)
    absent = [name for name, dataset in DATASETS.items() if not dataset.at_hand()]
    left_out = [cell for cell in cells if cell.dataset in absent and options.present_only and preset.name == "quick"]
    needs = find_needs([cell for cell in cells if cell not in left_out], preset, run.images, device)
    print(f"Cells: {len(cells)}. Preset {preset.name} on {device}, because {why}.\n")
    rows = [
        (need.name, need.grade, need.size / 1e6, need.action, describe_duration(need.seconds) if need.seconds else "")
        for need in needs
    ]
    print(tabulate(rows, ("Needs", "Grade", "MB as float32", "To do", "Time"), floatfmt=",.1f"), end="\n\n")
    if preset.name == "paper":
        print(f"The authors' own files are at {AUTHORS_FILES}. --from DIR imports a download of them.", flush=True)
    for action in ("download", "train"):
        pending = [need for need in needs if need.action == action]
        if not options.yes:
            ask_if_long(sum(need.seconds for need in pending))
        for need in pending:
            need.meet()
    print(f"The cells are ready{f', but for {len(left_out)} whose dataset is not on disk' if left_out else ''}.")
