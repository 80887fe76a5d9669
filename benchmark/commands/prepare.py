"""`querybench prepare`, and `querybench reproduce`, which also runs the cells."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from querybench.benchmark.commands.cells import add_selection, run_cells


def configure(parser: ArgumentParser) -> None:
    add_selection(parser)
    add = parser.add_argument
    add(
        "--from",
        dest="downloads",
        type=Path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="import the authors' files from these folders or archives",
    )
    add("--present-only", action="store_true", help="under quick, leave out TinyImageNet unless it is on disk")
    add("--yes", action="store_true", help="do not ask before more than half an hour of training")
    parser.set_defaults(run=_prepare)


def configure_reproduce(parser: ArgumentParser) -> None:
    configure(parser)
    # tox names the table, and pytest would let a user's -k take the place of that.
    parser.add_argument("-k", action="append", default=[], metavar="WORDS", help="a cell must fit every -k")
    parser.set_defaults(run=_reproduce)


def _import(options: Namespace) -> None:
    from querybench.benchmark.reproduction.importing import import_authors_files

    if options.downloads:
        import_authors_files([path.expanduser() for path in options.downloads], print)


def _reproduce(options: Namespace) -> int:
    """The cells that are ready run before any training, and are all that runs if that is declined."""
    from querybench.benchmark.plugin.collection import collect_cells
    from querybench.benchmark.training.consent import DeclinedError

    selection = " and ".join(f"({each})" for each in options.k) if len(options.k) > 1 else "".join(options.k)
    options.benchmark_options = ["-k", selection, *options.benchmark_options]
    _, run = collect_cells(options.benchmark_options, studies=options.studies)
    statuses = []
    if run.minutes or run.dry_run:
        _import(options)
    else:
        try:
            _prepare(options, before_training=lambda: statuses.append(run_cells(options)))
        except DeclinedError as error:
            print(f"querybench: {error} Only the cells that were ready have run.")
            return statuses[0]
    return run_cells(options)


def _prepare(options: Namespace, before_training: Callable[[], object] = lambda: None) -> None:
    import time

    import torch

    from querybench.benchmark.engine.devices import choose_device
    from querybench.benchmark.parallel.deadline import deadline_after
    from querybench.benchmark.parallel.timed import prepare_in_time, show_plan
    from querybench.benchmark.plugin.collection import collect_cells
    from querybench.benchmark.reproduction.dry_run import hours_by_cell, needs_table
    from querybench.benchmark.reproduction.options import preset_asked, spec_of
    from querybench.benchmark.reproduction.preparation import find_needs
    from querybench.benchmark.training.consent import ask_if_long
    from querybench.models.datasets import DATASETS
    from querybench.models.weights import AUTHORS_FILES

    started = time.monotonic()
    cells, run = collect_cells(options.benchmark_options, studies=options.studies)
    device = choose_device(run.device)
    _import(options)
    preset, why = preset_asked(cells, run, device)
    print(f"Cells: {len(cells)}. Preset {preset.name} on {device}, because {why}.\n")
    spec = spec_of(run, preset.name, device, Path.cwd())
    if run.dry_run and run.minutes:
        return show_plan(spec, cells, 60 * run.minutes, torch.get_num_threads(), print)
    if run.dry_run:
        return print(hours_by_cell(spec, cells))
    if run.minutes:
        return prepare_in_time(spec, cells, deadline_after(run.minutes, started), print)
    absent = [name for name, dataset in DATASETS.items() if not dataset.at_hand()]
    left_out = [cell for cell in cells if cell.dataset in absent and options.present_only and preset.name == "quick"]
    needs = find_needs([cell for cell in cells if cell not in left_out], preset, run.images, device)
    print(needs_table(needs), end="\n\n")
    if preset.name == "paper":
        print(f"The authors' own files are at {AUTHORS_FILES}. --from PATH imports a download of them.", flush=True)
    for need in (need for need in needs if need.action == "download"):
        need.meet()
    if trainings := [need for need in needs if need.action == "train"]:
        before_training()
        if not options.yes:
            ask_if_long(sum(need.seconds for need in trainings))
    for need in trainings:
        need.meet()
    return print(f"The cells are ready{f', but for {len(left_out)} whose dataset is not on disk' if left_out else ''}.")
