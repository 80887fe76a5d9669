"""`querybench compare`."""

import json
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from dataclasses import asdict

from querybench.benchmark.commands.attack import CAP_REACHED, GATE_FAILED, MODELS, WIDTH, add_options, keywords_of
from querybench.models.errors import QuerybenchError

USUAL_MARGIN = 5.0


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--model", required=True, action="append", help=f"twice, the old one first: {MODELS}")
    parser.add_argument(
        "--no-worse",
        nargs="?",
        type=float,
        const=USUAL_MARGIN,
        metavar="POINTS",
        help=f"exit with 3 if the new model is worse, or may have lost more than this (default: {USUAL_MARGIN:g})",
    )
    add_options(parser)
    parser.set_defaults(run=_compare)


def _compare(options: Namespace) -> int:
    keywords, failure = keywords_of(options), None
    if len(models := keywords.pop("model")) != 2:
        raise QuerybenchError("A comparison takes two models. Write --model OLD --model NEW.")
    from querybench.benchmark.own_model.comparing import ComparisonError, compare

    try:
        with redirect_stdout(sys.stderr):  # A user's model may print.
            comparison = compare(*models, **keywords)
    except ComparisonError as error:
        comparison, failure = error.comparison, error
    print(json.dumps(asdict(comparison), indent=2) if options.json else textwrap.fill(comparison.result, WIDTH))
    if failure:
        print(f"querybench: {failure}", file=sys.stderr)
    return GATE_FAILED if failure else CAP_REACHED if comparison.difference is None else 0
