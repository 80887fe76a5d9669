"""`querybench attack`."""

import json
import sys
import textwrap
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from typing import Any

from querybench.benchmark.arguments import gathered, positive_integer, seeds, setting

GATE_FAILED, CAP_REACHED = 3, 4
MODELS = "a registry name, hf:ORG/NAME, timm:NAME, file.py:factory, a file.onnx or a URL"
WIDTH = 80
HEADERS = ("Success\n%", "Avg.\nqueries", "Median\nqueries", "Avg.\ncalls", "Median\ncalls", "Total\ncalls")


def _percentage(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is no percentage. Write a number from 0 to 100, as in 12.5.") from None


def _role_and_model(text: str) -> tuple[str, str]:
    role, _, model = text.partition("=")
    if not role or not model:
        raise ArgumentTypeError("Write ROLE=MODEL. `querybench list attacks` shows the roles.")
    return role.strip().lower(), model


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=MODELS)
    add_options(parser)
    add = partial(parser.add_argument, default=SUPPRESS)
    add("--seeds", type=seeds, metavar="N,N", help="run with each, and give the mean and the spread")
    add(
        "--set",
        dest="settings",
        action="append",
        type=setting,
        metavar="NAME=A,B",
        help="an attack's setting; several values run each",
    )
    parser.set_defaults(run=_attack)


def add_options(parser: ArgumentParser) -> None:
    """All but --model. `keywords_of` reads them."""
    add = partial(parser.add_argument, default=SUPPRESS)  # The defaults are those of the Python function.
    number = partial(add, type=positive_integer, metavar="N")
    add("--data", required=True, help="a dataset's name, a folder of images, a CSV of labels in one, or an .npz")
    add("--attack", metavar="NAMES", help="joined by commas; also file.py:Class, or all (default: cascade)")
    add("--norm", help="linf (the default) or l2")
    add("--eps", help="the radius in pixels from 0 to 1, or none (default: 8/255 in linf and 4.6 in l2)")
    number("--images", help="attack the first N that the model gets right (default: 100)")
    number("--max-queries", help="the budget for each image (default: 10000)")
    add("--targeted", action="store_true", help="aim at the class after the true one")
    add("--target", metavar="CLASS", help="aim at a class by number or name, a column of the label table, or random")
    add("--surrogate", action="append", metavar="MODEL", help="a PyTorch model with the same classes; may be repeated")
    add("--counting", type=str.lower, choices=["strict", "paper"], help="default: strict, where no call is free")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--out", metavar="DIR", help="for the report, the records and the adversarial images (default: reports)")
    add("--fail-above", type=_percentage, metavar="PERCENT", help="exit with 3 if more of the images are broken")
    add("--json", action="store_true", default=False, help="print only a list with each attack's figures")
    add("--size", metavar="HxW", help="the model's input, if it is not the images' own size")
    add("--mean", metavar="R,G,B", help="what to subtract from the pixels, if the model does not normalise them")
    add("--std", metavar="R,G,B", help="what to divide them by after that")
    add("--input-range", metavar="RANGE", help="0-255 or -1..1, if the model does not take pixels from 0 to 1")
    add("--bgr", action="store_true", help="the model takes blue, green, red")
    add("--channels-last", action="store_true", help="the model takes images as height × width × channels")
    add("--abstain", metavar="CLASS", help="the class or label by which the model declines to answer")
    add("--classes", metavar="FILE|N", help="the model's class names in order, one to a line, or their number")
    number("--train", nargs="?", const=True, help="train the networks that the attacks need; N cuts the steps")
    add(
        "--network",
        dest="networks",
        action="append",
        type=_role_and_model,
        metavar="ROLE=MODEL",
        help="an attack's own network, such as simulator=NAME",
    )
    number("--batch-size", help="images attacked at once, or in one request to a service (default: chosen to suit)")
    add("--runtime", type=str.lower, choices=["auto", "torch"], help="torch never compiles the model (default: auto)")
    add("--dialect", type=str.lower, help="the service's protocol, if the URL's path does not show it")
    number("--concurrency", help="requests to a service that are in flight at once")
    add("--rate", type=float, metavar="N", help="at most so many requests a second to a service")
    number("--max-calls", help="stop with a partial result once the model has seen so many images")
    add("--dry-run", action="store_true", help="give the most calls and the likely time, and attack nothing")
    add("--yes", action="store_true", help="do not ask before a run that may send a service over 100,000 images")
    add("--force", action="store_true", help="go on despite an accuracy near chance, or a tiny l2 radius")


def keywords_of(options: Namespace) -> dict[str, Any]:
    """For the Python function."""
    keywords = {name: value for name, value in vars(options).items() if name not in ("run", "json")}
    return keywords | {
        "networks": dict(keywords.get("networks", ())),
        "settings": gathered(keywords.get("settings", ())),
    }


def _attack(options: Namespace) -> int:
    from querybench.benchmark.own_model.gate import PARTIAL
    from querybench.benchmark.own_model.summary import SweptSummaries
    from querybench.benchmark.own_model.sweeping import assess_all
    from querybench.benchmark.reports.markup import as_text

    with redirect_stdout(sys.stderr):  # A user's model may print.
        summaries, failure = assess_all(**keywords_of(options))
    rows = [asdict(summary) for summary in summaries]
    if options.json:
        print(json.dumps(asdict(summaries.cost) if summaries.cost else rows, indent=2))
    elif isinstance(summaries, SweptSummaries):
        print(f"{textwrap.fill(summaries.result, WIDTH)}\n\n{as_text(summaries.table.headers, summaries.table.rows)}")
    else:
        print(textwrap.fill(summaries.result, WIDTH) + (f"\n\n{_table(rows, summaries.partial)}" if rows else ""))
    if failure or summaries.partial:
        print(f"querybench: {failure or PARTIAL}", file=sys.stderr)
    return GATE_FAILED if failure else CAP_REACHED if summaries.partial else 0


def _table(rows: list[dict[str, Any]], partial: bool) -> str:
    from tabulate import tabulate

    cells = [[value for name, value in row.items() if name != "images"] for row in rows]
    return tabulate(cells, ("(partial)\nAttack" if partial else "\nAttack", *HEADERS), floatfmt=".1f", missingval="-")
