"""One run on a user's model: one radius and one seed, and a record for each attack."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial

import torch
from tqdm import tqdm

from querybench.benchmark.analysis.assessment import Assessment, broken_by
from querybench.benchmark.assess.drafts import CommandDraft
from querybench.benchmark.assess.prepare import Prepared, prepare
from querybench.benchmark.assess.request import Request
from querybench.benchmark.assess.saving import publish, save_adversarial
from querybench.benchmark.assess.white_box import white_box_plan
from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.engine.evaluate import evaluate
from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.loading.forms import ModelSource
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import Draft, RecordStore
from querybench.methods.apgd import Apgd
from querybench.methods.registry import is_built_in
from querybench.methods.targets.counter import CapReachedError, logged_calls
from querybench.methods.targets.precision import true_float32
from querybench.models.data.text import storable
from querybench.models.loading.code import wrapping_user_errors

SHOWN = 4  # A record keeps the pictures of so many images, and of so many successes.
SAVED = "adversarial"  # in a draft


def assess(source: ModelSource, request: Request, unlike: CommandDraft | None = None) -> CommandDraft:
    """The result has the records. Until it is discarded, doing this again costs no black-box attack."""
    store = request.store
    records: list[Record] = []
    with ExitStack() as cleanup, true_float32(request.device), explaining_memory():
        run = prepare(source, request, cleanup, unlike)
        named = run.plans[:-1] if request.attacks.default_follows else run.plans
        for plan in named:
            with _holding(plan, store) as draft:
                record = _evaluate(run, plan, draft)
                # The first record pays for what all of them share.
                calls = _calls_preparing(run, plan) + (0 if records else run.draft.shared_calls())
                records.append(_store(run, request, _with_more_calls(record, calls), draft))
        if request.has_white_box and not any(record.is_partial for record in records):
            records[-1] = _with_white_box(run, named[-1], records[-1], store)
            store.write(records[-1])
        if request.attacks.default_follows:
            _follow_with_default(run, request, records)
    return replace(run.draft, records=records)


def _follow_with_default(run: Prepared, request: Request, records: list[Record]) -> None:
    """On the images that the named attacks have left, as the model may have blinded those.

    It also takes those that gradients broke, or the black-box figure would flatter the model.
    """
    store = request.store
    whole = run.plans[-1]
    calls = _calls_preparing(run, whole)
    so_far = Assessment.of_command(records)
    rows = [row for row, image in enumerate(whole.job.images.ids.tolist()) if image not in so_far.black_box]
    if not rows or so_far.unfinished:
        records[-1] = _with_more_calls(records[-1], calls)  # Its starts have been paid for.
        store.write(records[-1])
        return
    experiment = whole.experiment.model_copy(update={"follows": sorted(record.experiment.key for record in records)})
    plan = replace(whole, job=whole.job.on(torch.tensor(rows)), experiment=experiment)
    with _holding(plan, store) as draft:
        record = _store(run, request, _with_more_calls(_evaluate(run, plan, draft), calls), draft)
    records.append(record)
    store.notify(
        f"{experiment.attack} also took the {len(rows):,} images left, and broke {len(broken_by([record])):,}."
    )


def _with_white_box(run: Prepared, black_box: Plan, record: Record, store: RecordStore) -> Record:
    """Its images are saved as any attack's are, but it gets no record, as it must not be ranked with the others."""
    log = run.draft.white_box_log
    counter = run.client.counter
    try:
        with counter.logging_to(log), counter.reserving(run.client.calls_for_a_check):
            plan = white_box_plan(run.model, black_box)
    except CapReachedError:
        return _with_more_calls(record, logged_calls(log)).model_copy(update={"white_box_cut_short": True})
    record = _with_more_calls(record, logged_calls(log))
    if not isinstance(plan, Plan):
        return record.model_copy(update={"no_white_box": plan})
    draft = run.draft.within(plan.experiment.key)
    own = run.images.described(_evaluate(run, plan, draft))
    publish(own, draft.folder / SAVED, store)
    found = {
        "white_box": sorted(broken_by([own])),
        "white_box_attack": "APGD",
        "white_box_key": own.experiment.key,
        "white_box_cut_short": own.is_partial,
    }
    return _with_more_calls(record, own.total_calls or 0).model_copy(update=found)


def _holding(plan: Plan, store: RecordStore) -> AbstractContextManager[Draft]:
    waiting = f"waiting for another process, which is running {plan.job.attack.name} on the same model"
    return store.open(plan.experiment.key, partial(store.notify, waiting))


def _evaluate(run: Prepared, plan: Plan, draft: Draft) -> Record:
    attack = plan.job.attack
    is_ours = is_built_in(type(attack)) or isinstance(attack, Apgd)
    save = partial(save_adversarial, draft.folder / SAVED, run.images.candidates.name)
    with (
        tqdm(None, attack.name, len(plan.job.images), False, unit="image", disable=None) as bar,
        nullcontext() if is_ours else wrapping_user_errors(f"The attack {attack.name}"),
    ):
        return evaluate(plan, run.client, draft, lambda done: bar.update(done - bar.n), save)


def _store(run: Prepared, request: Request, record: Record, draft: Draft) -> Record:
    shown = [outcome.image for outcome in record.outcomes if outcome.success and outcome.picture][:SHOWN]
    shown += [outcome.image for outcome in record.outcomes[:SHOWN]]
    facts = {
        "name": request.spec.name and storable(request.spec.name),
        "black_box_only": request.spec.black_box_only,
        "labels_only": run.model.output.kind == "labels",
    }
    outcomes = [each if each.image in shown else each.model_copy(update={"picture": None}) for each in record.outcomes]
    record = run.images.described(record.model_copy(update={**facts, "outcomes": outcomes}))
    publish(record, draft.folder / SAVED, request.store)
    request.store.write(record)
    return record


def _calls_preparing(run: Prepared, plan: Plan) -> int:
    return logged_calls(run.draft.preparation_log(plan.job.attack))


def _with_more_calls(record: Record, calls: int) -> Record:
    return record.model_copy(update={"total_calls": (record.total_calls or 0) + calls})
