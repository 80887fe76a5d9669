"""The `querybench` command. Each subcommand imports what it needs, because PyTorch takes seconds to load."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from querybench.benchmark.arguments import positive_integer
from querybench.benchmark.listings import LISTINGS
from querybench.models.errors import USER_ERRORS, QuerybenchError, explain

LONG_TRAINING_SECONDS = 30 * 60


def _list(options: argparse.Namespace) -> None:
    print("\n\n".join(listing() for name, listing in LISTINGS.items() if options.what in (name, None)))


def _report(options: argparse.Namespace) -> None:
    from querybench.benchmark.reports.render import render_reports

    print(*render_reports(options.reports.expanduser()), sep="\n")


def _ask_if_long(seconds: float) -> None:
    if seconds <= LONG_TRAINING_SECONDS:
        return
    estimate = f"Training will take about {seconds / 3600:.1f} hours on this device."
    if not sys.stdin.isatty() or input(f"{estimate} Go on? [y/N] ").strip().lower() not in ("y", "yes"):
        raise QuerybenchError(f"{estimate} Pass --yes to go on, or shorten it with --steps.")


def _train(options: argparse.Namespace) -> None:
    from querybench.benchmark.devices import choose_device
    from querybench.models.registry import get_model
    from querybench.models.training.supervised import train
    from querybench.models.training.trained_weights import read_report

    model, device = get_model(options.model), choose_device(options.device)
    path = train(model, device, steps=options.steps, approve=None if options.yes else _ask_if_long)
    report = read_report(path, "Delete it and train again.")
    print(f"{path}: {report.steps:,} of {report.recipe_steps:,} steps, test accuracy {report.clean_accuracy:.2f} %")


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
    training.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    training.add_argument("--yes", action="store_true", help="do not ask before more than half an hour of training")
    training.set_defaults(run=_train)

    report = commands.add_parser("report", help="render the tables again from the records")
    report.add_argument("--reports", type=Path, default="reports", metavar="DIR", help="default: reports")
    report.set_defaults(run=_report)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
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
