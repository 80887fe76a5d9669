"""`attack`: what `querybench attack` does, as a function. `docs/own-model.md` describes both."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import cast, get_args

from querybench.benchmark.engine.devices import choose_device, explaining_memory
from querybench.benchmark.own_model.campaign import Campaign
from querybench.benchmark.own_model.choices import AttackSpec, Choice, check_labels_suffice, check_networks, read_threat
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.opening import ModelSpec, open_model
from querybench.benchmark.own_model.remarks import remarks_on
from querybench.benchmark.own_model.sample import Candidates, choose_sample
from querybench.benchmark.own_model.summary import GateError, Summary, check_gate
from querybench.benchmark.own_model.victim import Victim
from querybench.benchmark.records.format import CUSTOM, Protocol
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import check_replaceable, render_attack_reports
from querybench.methods.targets.precision import true_float32
from querybench.methods.vocabulary import Counting
from querybench.models.errors import QuerybenchError
from querybench.models.user.classes import classes_in, number_labels, read_classes
from querybench.models.user.offer import storable
from querybench.models.user.sources import Data, open_data

__all__ = ["GateError", "QuerybenchError", "Summary", "attack"]


def attack(
    model: ModelSpec,
    data: Data,
    attack: AttackSpec | Sequence[AttackSpec] = "square",
    norm: str = "linf",
    eps: float | str | None = None,
    *,
    images: int = 100,
    max_queries: int = 10_000,
    targeted: bool = False,
    surrogate: ModelSpec | list[ModelSpec] | None = None,
    counting: str = "strict",
    seed: int = 0,
    device: str | None = None,
    out: str | os.PathLike[str] = "reports",
    fail_above: float | None = None,
    size: str | None = None,
    classes: int | str | os.PathLike[str] | Sequence[str] | None = None,
    networks: Mapping[str, ModelSpec] | None = None,
    train: bool | int = False,
    batch_size: int | None = None,
    force: bool = False,
) -> list[Summary]:
    """Attack `model`, write the records, adversarial images and pages to `out`, and return each attack's figures.

    Raises GateError if an attack succeeds on more than `fail_above` per cent, and QuerybenchError for bad input.
    """
    _check_numbers({"images": images, "max_queries": max_queries, "batch_size": batch_size}, counting, fail_above)
    threat = read_threat(norm, eps, targeted=targeted, force=force)
    choice = Choice(attack, threat, _notify)
    choice.check_wanted(networks or {}, surrogate=surrogate is not None, train=bool(train))
    folder, chosen_device = Path(out).expanduser().absolute(), choose_device(device and str(device))
    offer = open_data(data, images)
    class_count, class_names = read_classes(classes)
    check_replaceable(folder)

    with ExitStack() as cleanup, true_float32(chosen_device), explaining_memory():
        victim = Victim(open_model(model, chosen_device, cleanup), chosen_device, batch_size)
        victim.examine(offer, size and str(size), class_count, classes_in(offer))
        if victim.reading.kind == "labels":
            choice.usable(check_labels_suffice)
        labels, class_names = number_labels(offer, victim.reading.classes, class_names)
        candidates = Candidates.of(offer, victim, labels)
        sample = choose_sample(candidates, images, seed, force=force)
        own_networks = Networks(
            victim=victim,
            threat=threat,
            images=sample.images,
            surrogates=surrogate if isinstance(surrogate, list) else [] if surrogate is None else [surrogate],
            named=networks or {},
            train=train,
            cleanup=cleanup,
        )
        attacks = choice.usable(partial(check_networks, own_networks))
        for remark in (remarks := remarks_on(candidates, sample, images)):
            _notify(remark)
        records = Campaign(
            candidates=candidates,
            sample=sample,
            networks=own_networks,
            protocol=Protocol(
                preset=CUSTOM,
                image_source=storable(offer.title),
                images=images,
                budget=max_queries,
                counting=cast(Counting, counting),
                seed=seed,
                device_kind=chosen_device.type,
            ),
            class_names=class_names,
            remarks=remarks,
            folder=folder,
            notify=_notify,
        ).run(attacks)

    _notify(f"wrote {render_attack_reports(RecordStore(folder))}, with the images in {folder / 'adversarial'}")
    summaries = [Summary.of(record) for record in records]
    check_gate(attacks, records, summaries, fail_above, _notify)
    return summaries


def _notify(text: str) -> None:
    print(f"querybench: {text}", file=sys.stderr, flush=True)


def _check_numbers(counts: dict[str, int | None], counting: str, fail_above: float | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and 1 <= count < 2**62):
            raise QuerybenchError(f"{name} cannot be {count!r}. Give a whole number of 1 or more.")
    if counting not in get_args(Counting):
        raise QuerybenchError(f"There is no counting {counting!r}. Use strict or paper.")
    if fail_above is not None and not 0 <= fail_above <= 100:
        raise QuerybenchError(f"The gate cannot be at {fail_above}. Give a percentage from 0 to 100.")
