"""`attack`: what `querybench attack` does, as a function. `docs/own-model.md` describes both."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import cast, get_args

from querybench.benchmark.engine.devices import choose_device, explaining_memory
from querybench.benchmark.engine.plan import Setup
from querybench.benchmark.own_model.campaign import About, campaign_on, own_ingredient
from querybench.benchmark.own_model.choices import AttackSpec, Choice, check_labels_suffice, check_networks, read_threat
from querybench.benchmark.own_model.compiling import compiled_form
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.opening import ModelSpec, open_model
from querybench.benchmark.own_model.remarks import remarks_on
from querybench.benchmark.own_model.sample import candidates_of, choose_sample, choose_starts
from querybench.benchmark.own_model.summary import GateError, Summary, check_gate
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.format import OWN_MODEL, Protocol
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import render_run
from querybench.methods.targets.precision import true_float32
from querybench.methods.vocabulary import Counting, Runtime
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
    runtime: str = "auto",
) -> list[Summary]:
    """Attack `model`, write the records, adversarial images and pages to `out`, and return each attack's figures.

    Raises GateError if an attack succeeds on more than `fail_above` per cent, and QuerybenchError for bad input.
    """
    _check_numbers({"images": images, "max_queries": max_queries, "batch_size": batch_size}, fail_above)
    for name, word, words in (("counting", counting, get_args(Counting)), ("runtime", runtime, get_args(Runtime))):
        if word not in words:
            raise QuerybenchError(f"There is no {name} {word!r}. Use {' or '.join(words)}.")
    threat = read_threat(norm, eps, targeted=targeted, force=force)
    store = RecordStore(Path(out).expanduser().absolute())
    choice = Choice(attack, threat, store.notify)
    choice.check_wanted(networks or {}, surrogate=surrogate is not None, train=bool(train))
    chosen_device = choose_device(device and str(device))
    offer = open_data(data, images)
    class_count, class_names = read_classes(classes)
    surrogates = surrogate if isinstance(surrogate, list) else [] if surrogate is None else [surrogate]
    protocol = Protocol(
        preset=OWN_MODEL,
        image_source=storable(offer.title),
        images=images,
        budget=max_queries,
        counting=cast(Counting, counting),
        seed=seed,
        device_kind=chosen_device.type,
    )
    options = protocol, threat, choice.names, len(offer), size, class_count, len(surrogates), train, force

    with ExitStack() as cleanup, true_float32(chosen_device), explaining_memory():
        target = OwnModel(open_model(model, chosen_device, cleanup), chosen_device, batch_size)
        campaign = cleanup.enter_context(campaign_on(target, store, options))
        campaign.examine(offer, size and str(size), class_count, classes_in(offer))
        if target.reading.kind == "labels":
            choice.usable(check_labels_suffice)
        labels, class_names = number_labels(offer, count := target.reading.classes, class_names)
        candidates = candidates_of(offer, target, labels)
        with campaign.screening() as screened:
            with campaign.booking("screening"):
                sample = choose_sample(screened, candidates, images, count, seed, chosen_device, force=force)
                attacked = target if runtime == "torch" else compiled_form(target, sample.images)
            own_networks = Networks(
                model=target,
                threat=threat,
                images=sample.images,
                surrogates=surrogates,
                named=networks or {},
                train=train,
                cleanup=cleanup,
            )
            attacks = choice.usable(partial(check_networks, own_networks))
            about = About(candidates, class_names, remarks_on(target, candidates, sample, images))
            for remark in about.remarks:
                store.notify(remark)
            chosen = own_ingredient(protocol.image_source, f"{len(sample.images):,} images", sample.images.checksum)
            setup = Setup(
                protocol=protocol,
                threat=threat,
                target=attacked,
                classes=count,
                sample=sample,
                ingredients={"target": target.ingredient, "images": chosen},
                find_starts=partial(choose_starts, screened, candidates, sample.images, seed, chosen_device),
                device=chosen_device,
                pictured=True,
                runtime=cast(Runtime, runtime),
            )
            records = [campaign.run(each, setup, own_networks, about) for each in attacks]
        store.notify(f"wrote {render_run(store, records)}, with the images in {store.reports / 'adversarial'}")

    summaries = [Summary.of(record) for record in records]
    check_gate(attacks, records, summaries, fail_above, store.notify)
    return summaries


def _check_numbers(counts: dict[str, int | None], fail_above: float | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and 1 <= count < 2**62):
            raise QuerybenchError(f"{name} cannot be {count!r}. Give a whole number of 1 or more.")
    if fail_above is not None and not 0 <= fail_above <= 100:
        raise QuerybenchError(f"The gate cannot be at {fail_above}. Give a percentage from 0 to 100.")
