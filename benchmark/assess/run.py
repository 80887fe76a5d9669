"""One run on a user's model: one radius and one seed, and a record for each attack."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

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
from querybench.methods.attack import Attack
from querybench.methods.registry import is_built_in
from querybench.methods.targets.counter import CapReachedError, logged_calls
from querybench.methods.targets.precision import true_float32
from querybench.models.data.text import storable
from querybench.models.loading.code import wrapping_user_errors

SHOWN = 4  # A record keeps the pictures of so many images, and of so many successes.
SAVED = "adversarial"  # in a draft


def assess(source: ModelSource, request: Request, unlike: CommandDraft | None = None) -> CommandDraft:
    """The result has the records. Until it is discarded, doing this again costs no black-box attack."""
    records: list[Record] = []
    with ExitStack() as cleanup, true_float32(request.device), explaining_memory():
        run = prepare(source, request, cleanup, unlike)
        for plan in _plans(run, request, records):
            with _holding(run, plan, request.store) as draft:
                save = partial(save_adversarial, draft.folder / SAVED, run.images.candidates.name)
                with _showing_progress(plan) as progress, _blaming(plan.job.attack):
                    record = evaluate(plan, run.client, draft, progress, save)
                if isinstance(plan.job.attack, Apgd):
                    _add_white_box(records, run.images.described(record), draft, request.store)
                    continue
                # The first record pays for what all of them share.
                calls = _calls_preparing(run, plan) + (0 if records else run.draft.shared_calls())
                records.append(_store(run, request, _with_more_calls(record, calls), draft))
    return replace(run.draft, records=records)


def _plans(run: Prepared, request: Request, records: list[Record]) -> Iterator[Plan]:
    """The named attacks, the white-box one and the default one. Each is planned once `records` has those before it."""
    named = run.plans[:-1] if request.attacks.default_follows else run.plans
    yield from named
    if request.has_white_box and not any(record.is_partial for record in records):
        yield from _white_box(run, named[-1], records, request.store)
    if request.attacks.default_follows:
        yield from _default_attack(run, records, request.store)


def _white_box(run: Prepared, black_box: Plan, records: list[Record], store: RecordStore) -> Iterator[Plan]:
    log = run.draft.white_box_log
    counter = run.client.counter
    try:
        with counter.logging_to(log), counter.reserving(run.client.calls_for_a_check):
            plan = white_box_plan(run.model, black_box)
    except CapReachedError:
        _amend_last(records, store, logged_calls(log), white_box_cut_short=True)
        return
    _amend_last(records, store, logged_calls(log), no_white_box=None if isinstance(plan, Plan) else plan)
    if isinstance(plan, Plan):
        yield plan


def _default_attack(run: Prepared, records: list[Record], store: RecordStore) -> Iterator[Plan]:
    """On the images that the named attacks have left, as the model may have blinded those.

    It also takes those that gradients broke, or the black-box figure would flatter the model.
    """
    whole = run.plans[-1]
    so_far = Assessment.of_command(records)
    rows = [row for row, image in enumerate(whole.job.images.ids.tolist()) if image not in so_far.black_box]
    if not rows or so_far.unfinished:
        _amend_last(records, store, _calls_preparing(run, whole))  # Its starts have been paid for.
        return
    experiment = whole.experiment.model_copy(update={"follows": sorted(record.experiment.key for record in records)})
    yield replace(whole, job=whole.job.on(torch.tensor(rows)), experiment=experiment)
    broken = broken_by(records[-1:])
    store.notify(f"{experiment.attack} also took the {len(rows):,} images left, and broke {len(broken):,}.")


def _add_white_box(records: list[Record], own: Record, draft: Draft, store: RecordStore) -> None:
    """Its images are saved as any attack's are, but it gets no record, as it must not be ranked with the others."""
    publish(own, draft.folder / SAVED, store)
    _amend_last(
        records,
        store,
        own.total_calls or 0,
        white_box=sorted(broken_by([own])),
        white_box_attack="APGD",
        white_box_key=own.experiment.key,
        white_box_cut_short=own.is_partial,
    )


def _amend_last(records: list[Record], store: RecordStore, more_calls: int, **fields: object) -> None:
    records[-1] = _with_more_calls(records[-1], more_calls).model_copy(update=fields)
    store.write(records[-1])


def _holding(run: Prepared, plan: Plan, store: RecordStore) -> AbstractContextManager[Draft]:
    if isinstance(plan.job.attack, Apgd):
        return nullcontext(run.draft.within(plan.experiment.key))
    waiting = f"waiting for another process, which is running {plan.job.attack.name} on the same model"
    return store.open(plan.experiment.key, partial(store.notify, waiting))


@contextmanager
def _showing_progress(plan: Plan) -> Iterator[Callable[[int], object]]:
    with tqdm(None, plan.job.attack.name, len(plan.job.images), False, unit="image", disable=None) as bar:
        yield lambda done: bar.update(done - bar.n)


def _blaming(attack: Attack[Any]) -> AbstractContextManager[object]:
    is_ours = is_built_in(type(attack)) or isinstance(attack, Apgd)
    return nullcontext() if is_ours else wrapping_user_errors(f"The attack {attack.name}")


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
