"""`querybench list`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import astuple

from tabulate import tabulate

from querybench.benchmark.papers.catalogue import all_cells


def list_cells() -> str:
    rows = [(cell.name, *astuple(cell.published)) for cell in all_cells() if cell.published]
    return tabulate(rows, ("Cell", "Published success %", "Avg. queries", "Median queries", "Max. queries", "Distance"))


def list_attacks() -> str:
    from querybench.methods.registry import all_attacks

    traits = {name: attack.traits for name, attack in all_attacks().items()}
    rows = [
        (
            name,
            " ".join(trait.norms),
            " ".join(trait.goals),
            trait.access if trait.needs_scores else "either",
            " ".join((*trait.networks, *(f"({role})" for role in trait.optional))),
        )
        for name, trait in traits.items()
    ]
    return tabulate(rows, ("Attack", "Norms", "Goals", "Sees", "Own networks"))


def list_models() -> str:
    from querybench.models.registry import all_models

    rows = [
        (name, model.clean_accuracy, model.licence, "yes" if model.weights.on_disk() else "", model.weights.source)
        for name, model in all_models().items()
    ]
    table = tabulate(rows, ("Model", "Accuracy %", "Licence", "On disk", "Source"), floatfmt=".2f")
    return f"{table}\n\nAny pretrained timm model is timm:NAME."


LISTINGS: dict[str, Callable[[], str]] = {"cells": list_cells, "attacks": list_attacks, "models": list_models}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", choices=list(LISTINGS))
    parser.set_defaults(run=_list)


def _list(options: Namespace) -> None:
    print("\n\n".join(listing() for name, listing in LISTINGS.items() if options.what in (name, None)))
