"""One run on a user's model: one radius and one seed, and a record for each attack."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from tqdm import tqdm

from querybench.benchmark.analysis.assessment import broken_by
from querybench.benchmark.assess.drafts import CommandDraft
from querybench.benchmark.assess.prepare import Prepared, prepare
from querybench.benchmark.assess.request import Request
from querybench.benchmark.assess.saving import publish, save_adversarial
from querybench.benchmark.engine.client.health import ModelChangedError
from querybench.benchmark.engine.devices import explaining_memory
from querybench.benchmark.engine.evaluate import OnProgress, evaluate
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.engine.white_box import broken_by_pgd
from querybench.benchmark.loading.forms import ModelSource
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import Draft, RecordStore
from querybench.methods.registry import is_built_in
from querybench.methods.targets.counter import CapReachedError, logged_calls
from querybench.methods.targets.precision import true_float32
from querybench.models.loading.code import wrapping_user_errors


def assess(source: ModelSource, request: Request, unlike: CommandDraft | None = None) -> CommandDraft:
    """The result has the records. Until it is discarded, doing this again costs no attack."""
    store = request.store
    records: list[Record] = []
    with ExitStack() as cleanup, true_float32(request.device), explaining_memory():
        run = prepare(source, request, cleanup, unlike)
        for whole in run.plans:
            follows = request.attacks.default_follows and whole is run.plans[-1]
            plan = _on_the_rest(whole, records) if follows else whole
            calls = logged_calls(run.draft.preparation_log(whole.job.attack))
            if not plan:
                records[-1] = _with_more_calls(records[-1], calls)  # Its starts have been paid for.
                store.write(records[-1])
                continue
            with _attacking(plan, store) as (draft, on_progress):
                saved = draft.folder / "adversarial"
                save = partial(save_adversarial, saved, run.images.candidates.name)
                record = evaluate(plan, run.client, draft, on_progress, save)
                if records:
                    white_box = records[0].white_box
                else:  # The first record pays for what all of them share.
                    white_box = None if record.is_partial else _white_box(run, plan.job, store)
                    calls += run.draft.shared_calls()
                found = {"white_box": white_box, "labels_only": run.model.output.kind == "labels"}
                record = run.images.described(_with_more_calls(record, calls)).model_copy(update=found)
                publish(record, saved, store)
                store.write(record)
            records.append(record)
            if follows:
                name = plan.job.attack.name
                broken = len(broken_by([record]))
                store.notify(f"{name} also took the {len(record.outcomes):,} images left, and broke {broken:,}.")
    return replace(run.draft, records=records)


def _on_the_rest(plan: Plan, records: list[Record]) -> Plan | None:
    """On the images that the attacks so far have left, if there are any."""
    broken = broken_by(records)
    rows = [row for row, image in enumerate(plan.job.images.ids.tolist()) if image not in broken]
    if not rows or any(record.is_partial for record in records):
        return None
    follows = sorted(record.experiment.key for record in records)
    experiment = plan.experiment.model_copy(update={"follows": follows})
    return replace(plan, job=plan.job.on(torch.tensor(rows)), experiment=experiment)


@contextmanager
def _attacking(plan: Plan, store: RecordStore) -> Iterator[tuple[Draft, OnProgress]]:
    attack = plan.job.attack
    waiting = f"waiting for another process, which is running {attack.name} on the same model"
    with (
        store.open(plan.experiment.key, partial(store.notify, waiting)) as draft,
        tqdm(None, attack.name, len(plan.job.images), False, unit="image", disable=None) as bar,
        nullcontext() if is_built_in(type(attack)) else wrapping_user_errors(f"The attack {attack.name}"),
    ):
        yield draft, lambda done: bar.update(done - bar.n)


def _white_box(run: Prepared, job: Job, store: RecordStore) -> list[int] | None:
    client = run.client
    if run.model.loaded.service or run.model.output.kind == "labels" or math.isinf(job.threat.epsilon):
        return None
    path = run.draft.white_box(job)
    broken = None
    with client.counter.logging_to(run.draft.shared_log):
        try:
            with client.counter.reserving(client.calls_for_a_check):
                broken = broken_by_pgd(job, path)
        except CapReachedError:
            store.notify("--max-calls leaves too few calls for white-box PGD, which is left out.")
        try:
            client.check_health()
        except ModelChangedError:
            path.unlink(missing_ok=True)
            raise
    return broken


def _with_more_calls(record: Record, calls: int) -> Record:
    return record.model_copy(update={"total_calls": (record.total_calls or 0) + calls})
