"""Runs the attacks of one command on a user's model, into their records."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from querybench.benchmark.analysis.assessment import broken_by
from querybench.benchmark.engine.canaries import CANARIES
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.plan import Plan, Setup, describe_attack
from querybench.benchmark.engine.recording import make_record
from querybench.benchmark.engine.white_box import broken_by_pgd
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.opened import short
from querybench.benchmark.own_model.plans import plan_of
from querybench.benchmark.own_model.saving import publish, save_adversarial
from querybench.benchmark.own_model.subject import Subject
from querybench.benchmark.own_model.terms import in_users_terms
from querybench.benchmark.own_model.watch import Watch
from querybench.benchmark.records.format import Outcome, Record
from querybench.benchmark.records.store import RecordStore
from querybench.methods.attack import Attack
from querybench.methods.registry import is_built_in
from querybench.methods.targets.meter import CapReachedError
from querybench.models.storage import text_checksum
from querybench.models.user.code import blaming


@dataclass
class Campaign:
    watch: Watch
    store: RecordStore
    records: list[Record] = field(default_factory=list)

    def plan(self, attack: Attack[Any], setup: Setup, networks: Networks) -> Plan:
        with self.watch.booking(_preparation_of(attack)):
            return plan_of(attack, setup, networks)

    def run(self, plan: Plan, subject: Subject) -> None:
        attack, key = plan.job.attack, plan.experiment.key
        waiting = f"waiting for another process, which is running {attack.name} on the same model"
        with (
            self.store.open(key, partial(self.store.notify, waiting)) as draft,
            tqdm(None, attack.name, len(plan.job.images), False, unit="image", disable=None) as bar,
        ):
            saved = draft.folder / "adversarial"

            def save(outcome: Outcome, _: Tensor, image: Tensor) -> Outcome:
                return save_adversarial(saved, subject.candidates.name(outcome.image), outcome, image)

            with nullcontext() if is_built_in(type(attack)) else blaming(f"The attack {attack.name}"):
                plan = replace(plan, calls_before=0, canaries=self.watch.canaries)
                record = make_record(plan, draft, lambda done: bar.update(done - bar.n), save)
            record = in_users_terms(self._with_shared_work(record, plan.job), subject)
            record = record.model_copy(update={"labels_only": self.watch.model.reading.kind == "labels"})
            publish(record, saved, self.store)
            self.store.write(record)
        self.records.append(record)

    def run_on_the_rest(self, plan: Plan, subject: Subject) -> None:
        """On the images that the attacks so far have left, if there are any."""
        job, broken = plan.job, broken_by(self.records)
        rows = [row for row, image in enumerate(job.images.ids.tolist()) if image not in broken]
        if rows and not any(record.is_partial for record in self.records):
            follows = sorted(record.experiment.key for record in self.records)
            experiment = plan.experiment.model_copy(update={"follows": follows})
            self.run(replace(plan, job=job.on(torch.tensor(rows)), experiment=experiment), subject)
            more = len(broken_by(self.records[-1:]))
            self.store.notify(f"{job.attack.name} also took the {len(rows):,} images left, and broke {more:,}.")
        elif calls := self.watch.booked(_preparation_of(job.attack)):  # Its starts have been paid for.
            self.records[-1] = _with_more_calls(self.records[-1], calls)
            self.store.write(self.records[-1])

    def _with_shared_work(self, record: Record, job: Job) -> Record:
        """The first record of a command pays for what all of them share."""
        accounts = [_preparation_of(job.attack)]
        if self.records:
            white_box = self.records[0].white_box
        else:
            white_box = None if record.is_partial else self._white_box(job)
            accounts.append("screening*")
        return _with_more_calls(record, self.watch.booked(*accounts)).model_copy(update={"white_box": white_box})

    def _white_box(self, job: Job) -> list[int] | None:
        model = self.watch.model
        if model.opened.service or model.reading.kind == "labels" or math.isinf(job.threat.epsilon):
            return None
        save, broken = self.watch.folder / "white-box", None
        try:
            with self.watch.booking("screening"), model.meter.reserving(CANARIES if self.watch.canaries else 0):
                broken = broken_by_pgd(replace(job, target=model), save)
        except CapReachedError:
            self.store.notify("--max-calls leaves too few calls for white-box PGD, which is left out.")
        self.watch.check(discard=partial(save.unlink, missing_ok=True))
        return broken


def _preparation_of(attack: Attack[Any]) -> str:
    return f"preparing-{short(text_checksum(str(describe_attack(attack))))}"


def _with_more_calls(record: Record, calls: int) -> Record:
    return record.model_copy(update={"total_calls": (record.total_calls or 0) + calls})
