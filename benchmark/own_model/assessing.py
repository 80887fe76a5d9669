"""From a user's model, data and options to the records of the attacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.engine.plan import Plan, Setup
from querybench.benchmark.own_model.campaign import Campaign, campaign_on
from querybench.benchmark.own_model.choices import AttackSpec, check_labels_suffice
from querybench.benchmark.own_model.cost import ask_if_costly, explaining_the_cap
from querybench.benchmark.own_model.leftovers import Leftovers
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.plans import own_ingredient
from querybench.benchmark.own_model.request import Request
from querybench.benchmark.own_model.sample import choose_starts
from querybench.benchmark.own_model.subject import Subject, choose_subject
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import RecordStore
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Target
from querybench.models.errors import QuerybenchError
from querybench.models.user.sources import Data


@contextmanager
def assessing(
    model: ModelSpec,
    data: Data,
    attacks: AttackSpec | Sequence[AttackSpec],
    norm: str,
    eps: float | str | None,
    options: Options,
    store: RecordStore,
    finish: Callable[[Leftovers], None] = Leftovers.discard,
) -> Iterator[list[Record]]:
    """Until the block has succeeded with records that are not partial, doing this again costs no attack."""
    if options.dry_run:
        raise QuerybenchError("--dry-run gives the cost for one model. Use it with `querybench attack`, for each.")
    request = Request.read(data, attacks, norm, eps, options, store.notify)
    with ExitStack() as cleanup, true_float32(request.device), explaining_memory():
        target = request.open(model, cleanup)
        ask_if_costly(request, target)
        campaign = cleanup.enter_context(campaign_on(target, store, request.identity, options.max_calls, finish))
        with explaining_the_cap(request, target):
            campaign.watch.examine(request.offer)
            if target.reading.kind == "labels":
                request.named.usable(check_labels_suffice)
            subject, plans = campaign.watch.preparing(partial(_prepare, campaign, request, cleanup))
        for plan in plans[: -1 if request.for_the_gate else None]:
            campaign.run(plan, subject)
        if request.for_the_gate:
            campaign.run_on_the_rest(plans[-1], subject)
        yield campaign.records


def _prepare(campaign: Campaign, request: Request, cleanup: ExitStack, screened: Target) -> tuple[Subject, list[Plan]]:
    """All attacks at once, so that none is paid for in a command that cannot finish."""
    model, options = campaign.watch.model, request.options
    with campaign.watch.booking("screening"):
        subject = choose_subject(model, screened, request.offer, options)
    images = subject.sample.images
    networks = Networks(model=model, threat=request.threat, images=images, options=options, cleanup=cleanup)
    attacks = request.variants(attack for choice in request.choices for attack in choice.fitted(networks))
    for remark in subject.remarks:
        campaign.store.notify(remark)
    chosen = own_ingredient(request.protocol.image_source, f"{len(images):,} images", images.checksum)
    setup = Setup(
        protocol=request.protocol,
        threat=request.threat,
        target=subject.target,
        classes=model.reading.classes,
        sample=subject.sample,
        ingredients={"target": model.ingredient, "images": chosen},
        find_starts=partial(choose_starts, screened, subject.candidates, images, options.seed, request.device),
        device=request.device,
        wanted=subject.wanted,
        pictured=True,
        runtime=options.runtime,
        remote=bool(model.opened.service),
    )
    return subject, [campaign.plan(attack, setup, networks) for attack in attacks]
