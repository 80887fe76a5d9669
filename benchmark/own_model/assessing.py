"""From a user's model, data and options to the records of the attacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from querybench.benchmark.engine.devices import choose_device, explaining_memory
from querybench.benchmark.engine.plan import Setup
from querybench.benchmark.own_model.campaign import campaign_on, own_ingredient
from querybench.benchmark.own_model.choices import AttackSpec, Choice, check_labels_suffice, read_threat
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.opening import open_model
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.sample import choose_starts
from querybench.benchmark.own_model.subject import choose_subject
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.format import OWN_MODEL, Protocol, Record
from querybench.benchmark.records.store import RecordStore
from querybench.methods.targets.precision import true_float32
from querybench.models.user.offer import storable
from querybench.models.user.sources import Data, open_data


@contextmanager
def assessing(
    model: ModelSpec,
    data: Data,
    attacks: AttackSpec | Sequence[AttackSpec],
    norm: str,
    eps: float | str | None,
    options: Options,
    store: RecordStore,
) -> Iterator[list[Record]]:
    """Until the block has succeeded, doing this again costs no attack."""
    threat = read_threat(norm, eps, targeted=bool(options.targeted) or options.target is not None, force=options.force)
    choice = Choice(attacks, threat, store.notify)
    choice.check_wanted(options.networks or {}, surrogate=bool(options.surrogates), train=bool(options.train))
    device = choose_device(options.device and str(options.device))
    offer = open_data(data, options.images)
    protocol = Protocol(
        preset=OWN_MODEL,
        image_source=storable(offer.title),
        images=options.images,
        budget=options.max_queries,
        counting=options.counting,
        seed=options.seed,
        device_kind=device.type,
    )
    command = protocol, threat, choice.names, len(offer), options.deciding

    with ExitStack() as cleanup, true_float32(device), explaining_memory():
        target = OwnModel(open_model(model, device, cleanup, options), device, options)
        campaign = cleanup.enter_context(campaign_on(target, store, command))
        campaign.examine(offer)
        if target.reading.kind == "labels":
            choice.usable(check_labels_suffice)
        with campaign.screening() as screened:
            with campaign.booking("screening"):
                subject = choose_subject(target, screened, offer, options)
            images = subject.sample.images
            networks = Networks(model=target, threat=threat, images=images, options=options, cleanup=cleanup)
            usable = choice.fitted(networks)
            for remark in subject.remarks:
                store.notify(remark)
            chosen = own_ingredient(protocol.image_source, f"{len(images):,} images", images.checksum)
            setup = Setup(
                protocol=protocol,
                threat=threat,
                target=subject.target,
                classes=target.reading.classes,
                sample=subject.sample,
                ingredients={"target": target.ingredient, "images": chosen},
                find_starts=partial(choose_starts, screened, subject.candidates, images, options.seed, device),
                device=device,
                wanted=subject.wanted,
                pictured=True,
                runtime=options.runtime,
            )
            records = [campaign.run(each, setup, networks, subject) for each in usable]
        yield records
