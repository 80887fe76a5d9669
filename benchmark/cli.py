"""The `querybench` command. Each subcommand imports what it needs, because PyTorch takes seconds to load."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from querybench.benchmark.arguments import positive_integer
from querybench.benchmark.listings import LISTINGS
from querybench.benchmark.tuning import tune_process
from querybench.models.errors import USER_ERRORS, QuerybenchError, explain


def _list(options: argparse.Namespace) -> None:
    print("\n\n".join(listing() for name, listing in LISTINGS.items() if options.what in (name, None)))


def _report(options: argparse.Namespace) -> None:
    from querybench.benchmark.reports.render import render_reports

    print(*render_reports(options.reports.expanduser()), sep="\n")


def _train(options: argparse.Namespace) -> None:
    from querybench.models.parts import parts_of
    from querybench.models.registry import get_model

    for part in parts_of(get_model(options.model)):
        _train_one(part.name, options)


def _train_one(name: str, options: argparse.Namespace) -> None:
    from querybench.benchmark.consent import ask_if_long
    from querybench.benchmark.costs import training_seconds
    from querybench.benchmark.devices import choose_device
    from querybench.benchmark.stealing.settings import with_settings
    from querybench.benchmark.training import choose_pool, train
    from querybench.models.registry import get_model
    from querybench.models.training.trained_weights import read_report
    from querybench.models.training.trainer import Training

    training = with_settings(Training.of(get_model(name), options.steps), options.settings)
    device = choose_device(options.device)
    pool = choose_pool(training, options.pool)
    if not training.is_finished([member.model for member in pool]):
        if missing := [member.model.name for member in pool if not member.obtainable]:
            raise QuerybenchError(
                f"The pool lacks {', '.join(missing)}. Train each first, let `querybench prepare` do it, "
                "or name other models with --pool."
            )
        if not options.yes:
            ask_if_long(training_seconds(training, [member.model for member in pool], device))
        train(training, pool, device)
    report = read_report(training.destination, "Delete it and train again.")
    accuracy = "" if report.clean_accuracy is None else f", test accuracy {report.clean_accuracy:.2f} %"
    print(f"{training.destination}: {report.steps:,} of {report.recipe_steps:,} steps{accuracy}")
    if history := report.history:
        print(
            f"It took {history.queries:,} queries and {history.calls:,} calls",
            *filter(None, [history.shortfall]),
            sep="; ",
        )


def _prepare(options: argparse.Namespace) -> None:
    from tabulate import tabulate

    from querybench.benchmark.consent import ask_if_long
    from querybench.benchmark.costs import describe_duration
    from querybench.benchmark.devices import choose_device
    from querybench.benchmark.importing import import_authors_files
    from querybench.benchmark.plugin.collection import collect_cells
    from querybench.benchmark.preparation import find_needs
    from querybench.benchmark.presets import choose_preset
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="querybench",
        description="A benchmark for black-box adversarial attacks.",
        epilog='Cells run through pytest: pytest benchmark -k "cifar10 and linf"',
    )
    commands = parser.add_subparsers(required=True)

    listing = commands.add_parser("list", help="show the cells, attacks and models")
    listing.add_argument("what", nargs="?", choices=list(LISTINGS))
    listing.set_defaults(run=_list)

    training = commands.add_parser("train", help="train a model by its recipe, or go on training it")
    training.add_argument("model", help="a model whose source `querybench list models` gives as 'querybench train'")
    training.add_argument("--steps", type=positive_integer, metavar="N", help="train briefly; the result is a stand-in")
    training.add_argument("--pool", nargs="+", default=(), metavar="MODEL", help="stand-ins for the recipe's pool")
    training.add_argument(
        "--set", dest="settings", action="append", default=[], metavar="NAME=VALUE", help="change a setting of DaST"
    )
    training.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    training.set_defaults(run=_train)

    prepare = commands.add_parser(
        "prepare",
        help="download, import or train what some cells need",
        epilog="It also takes -k, --preset, --images and --device, as `pytest benchmark` does.",
        allow_abbrev=False,
    )
    prepare.add_argument("--from", dest="download", type=Path, metavar="DIR", help="import the authors' files from DIR")
    prepare.add_argument("--studies", action="store_true", help="select among the cells of benchmark/studies.py")
    prepare.add_argument(
        "--present-only", action="store_true", help="under quick, leave out TinyImageNet unless it is on disk"
    )
    prepare.set_defaults(run=_prepare)
    for command in (training, prepare):
        command.add_argument("--yes", action="store_true", help="do not ask before more than half an hour of training")

    report = commands.add_parser("report", help="render the tables again from the records")
    report.add_argument("--reports", type=Path, default="reports", metavar="DIR", help="default: reports")
    report.set_defaults(run=_report)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    tune_process()
    parser = _parser()
    options, others = parser.parse_known_args(arguments)
    if others and options.run is not _prepare:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.benchmark_options = others
    try:
        options.run(options)
    except BrokenPipeError:  # The reader, `head` say, has seen enough.
        return 0
    except USER_ERRORS as error:
        print(f"querybench: {explain(error)}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, EOFError):
        print("querybench: interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    return 0
