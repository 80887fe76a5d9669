"""From a user's model, data and options to the records of the attacks."""

from contextlib import ExitStack
from functools import partial

from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.engine.plan import Plan, Setup
from querybench.benchmark.own_model.campaign import Campaign
from querybench.benchmark.own_model.choices import check_labels_suffice
from querybench.benchmark.own_model.cost import ask_if_costly, explaining_the_cap
from querybench.benchmark.own_model.leftovers import Assessed, discard_drafts
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.options import ModelSpec
from querybench.benchmark.own_model.plans import own_ingredient
from querybench.benchmark.own_model.request import Request
from querybench.benchmark.own_model.sample import choose_starts
from querybench.benchmark.own_model.subject import Subject, choose_subject
from querybench.benchmark.own_model.watch import watching
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Target


def assess(spec: ModelSpec, request: Request, unlike: Assessed | None = None) -> Assessed:
    """Until its drafts are discarded, doing this again costs no attack.

    `unlike` is the run of another model, for which this one is not taken even if it answers the test questions alike.
    A defence may well leave those alone.
    """
    with ExitStack() as cleanup, true_float32(request.device), explaining_memory():
        model = request.open(spec, cleanup)
        ask_if_costly(request, model)
        watch = cleanup.enter_context(watching(model, request))
        campaign = Campaign(watch, request.store)
        with explaining_the_cap(request, model):
            watch.examine(request.offer, unlike.checksum if unlike else None)
            if unlike and watch.is_look_alike:  # A later command would find that run for this model.
                discard_drafts(request.store, [unlike])
            if model.reading.kind == "labels":
                request.named.usable(check_labels_suffice)
            subject, plans = watch.preparing(partial(_prepare, campaign, request, cleanup))
        for plan in plans[: -1 if request.following else None]:
            campaign.run(plan, subject)
        if request.following:
            campaign.run_on_the_rest(plans[-1], subject)
    return Assessed(campaign.records, model.ingredient.checksum, watch.folder)


def _prepare(campaign: Campaign, request: Request, cleanup: ExitStack, journal: Target) -> tuple[Subject, list[Plan]]:
    """All attacks at once, so that none is paid for in a command that cannot finish."""
    model, options = campaign.watch.model, request.options
    with campaign.watch.booking("screening"):
        subject = choose_subject(model, journal, request.offer, options)
    images = subject.sample.images
    networks = Networks(model=model, threat=request.threat, images=images, options=options, cleanup=cleanup)
    attacks = request.attacks(networks)
    for remark in subject.remarks:
        request.store.notify(remark)
    chosen = own_ingredient(request.protocol.image_source, f"{len(images):,} images", images.checksum)
    setup = Setup(
        protocol=request.protocol,
        threat=request.threat,
        target=subject.target,
        classes=model.reading.classes,
        sample=subject.sample,
        ingredients={"target": model.ingredient, "images": chosen},
        find_starts=partial(choose_starts, journal, subject.candidates, images, options.seed, request.device),
        device=request.device,
        wanted=subject.wanted,
        pictured=True,
        runtime=options.runtime,
        remote=bool(model.opened.service),
    )
    return subject, [campaign.plan(attack, setup, networks) for attack in attacks]
