"""Runs the attacks of one command on a user's model, into their records.

Their drafts stay until the whole command has ended. So one that is stopped goes on without paying again, and one that
has finished asks the model afresh when it is repeated, as a gate must.
"""

import hashlib
import inspect
import math
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout
from torch import Tensor
from tqdm import tqdm

from querybench.benchmark.analysis.assessment import broken_by
from querybench.benchmark.engine.canaries import CANARIES, BreakdownError, Canaries
from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.plan import Plan, Setup, describe_attack
from querybench.benchmark.engine.recording import make_record
from querybench.benchmark.engine.white_box import broken_by_pgd
from querybench.benchmark.own_model.fingerprint import recognise
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.saving import publish, save_adversarial
from querybench.benchmark.own_model.subject import Subject
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.own_model.terms import in_users_terms
from querybench.benchmark.records.format import CHANGED, OWN_MODEL, Grade, Ingredient, Outcome, Record
from querybench.benchmark.records.store import RecordStore
from querybench.methods.attack import Attack
from querybench.methods.registry import is_built_in
from querybench.methods.targets.journal import StaleAnswersError, journalled
from querybench.methods.targets.meter import CapReachedError, booked
from querybench.methods.targets.target import Target
from querybench.models.errors import QuerybenchError
from querybench.models.storage import file_checksum, remove_folder
from querybench.models.user.code import blaming
from querybench.models.user.offer import Offer


@contextmanager
def campaign_on(model: OwnModel, store: RecordStore, identity: str, cap: int | None) -> Iterator["Campaign"]:
    """What the command leaves unfinished is removed only if the block succeeds. `cap` is for all its tries together."""
    key, meter = f"command-{_short(f'{model.ingredient.checksum} {identity}')}", model.meter
    with store.open(key, partial(store.notify, "waiting for another process, which runs the same command")) as draft:
        # A comparison of two functions holds the same lock twice, and each has a cap of its own.
        account = draft.folder / f"all-{store.lock(key).lock_counter}.calls"
        campaign = Campaign(model, store, draft.folder)
        with meter.booking(account), meter.allowing(cap and cap - booked(account)):
            yield campaign
        if not any(record.is_partial for record in campaign.records):
            account.unlink(missing_ok=True)
            campaign.discard()


@dataclass
class Campaign:
    model: OwnModel
    store: RecordStore
    _command: Path  # has a folder for each model that has answered to the name
    records: list[Record] = field(default_factory=list)
    _canaries: Canaries | None = None

    @property
    def _folder(self) -> Path:
        return self._command / self.model.ingredient.checksum[-16:]

    def examine(self, offer: Offer) -> None:
        """This alone is asked at every try, as it shows that the model is still the same."""
        model, account = self.model, self._command / "examination.calls"
        with model.meter.booking(account):
            questions, logits = model.examine(offer)
            checksum = recognise(
                model, questions, logits, self.store, lambda known: (self._command / known[-16:]).exists()
            )
            if not model.opened.registered:
                self._canaries = Canaries(model, questions, logits)
        title = model.ingredient.title + (", in half precision" if model.coarse else "")
        model.ingredient = model.ingredient.model_copy(update={"title": title, "checksum": checksum})
        self._folder.mkdir(exist_ok=True)
        account.replace(self._folder / f"screening-{uuid.uuid4().hex}.calls")

    def preparing(self, prepare: Callable[[Target], tuple[Subject, list[Plan]]]) -> tuple[Subject, list[Plan]]:
        """`prepare` gets the model behind a journal."""
        model, agree = self.model, self._canaries.agree if self._canaries else None
        with journalled(model, self._folder / "answers", model.reading.classes, model.device, agree) as journal:

            def vouch() -> None:
                self._check(discard=journal.clear)
                journal.vouch()

            try:
                try:
                    subject, plans = prepare(journal)
                except StaleAnswersError:
                    subject, plans = prepare(journal)
            except QuerybenchError as error:
                if not journal.broke_off and not isinstance(error, CapReachedError):
                    vouch()  # A model that has broken down is refused for that, and not for its accuracy.
                raise
            if subject.target is not model:  # A compiled form cannot break down.
                self._canaries = None
            vouch()
        return subject, plans

    def booking(self, account: str) -> AbstractContextManager[None]:
        return self.model.meter.booking(self._folder / f"{account}.calls")

    def plan(self, attack: Attack[Any], setup: Setup, networks: Networks) -> Plan:
        with self.booking(_preparation_of(attack)):
            return _plan(attack, setup, networks)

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
                plan = replace(plan, calls_before=0, canaries=self._canaries)
                record = make_record(plan, draft, lambda done: bar.update(done - bar.n), save)
            record = in_users_terms(self._with_shared_work(record, plan.job), subject)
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
            self.store.notify(f"For the gate, {job.attack.name} broke {more:,} of the {len(rows):,} images left.")
        elif calls := booked(self._folder / f"{_preparation_of(job.attack)}.calls"):  # Its starts have been paid for.
            self.records[-1] = _with_more_calls(self.records[-1], calls)
            self.store.write(self.records[-1])

    def _with_shared_work(self, record: Record, job: Job) -> Record:
        """The first record of a command pays for what all of them share."""
        accounts = [self._folder / f"{_preparation_of(job.attack)}.calls"]
        if self.records:
            white_box = self.records[0].white_box
        else:
            white_box = None if record.is_partial else self._white_box(job)
            accounts += self._folder.glob("screening*.calls")
        return _with_more_calls(record, booked(*accounts)).model_copy(update={"white_box": white_box})

    def _white_box(self, job: Job) -> list[int] | None:
        if self.model.opened.service or self.model.reading.kind == "labels" or math.isinf(job.threat.epsilon):
            return None
        save, broken = self._folder / "white-box", None
        try:
            with self.booking("screening"), self.model.meter.reserving(CANARIES if self._canaries else 0):
                broken = broken_by_pgd(replace(job, target=self.model), save)
        except CapReachedError:
            self.store.notify("--max-calls leaves too few calls for white-box PGD, which is left out.")
        self._check(discard=partial(save.unlink, missing_ok=True))
        return broken

    def _check(self, discard: Callable[[], None]) -> None:
        try:
            if self._canaries:
                with self.booking("screening"):
                    self._canaries.check()
        except BreakdownError:
            discard()
            raise

    def discard(self) -> None:
        for key in (record.experiment.key for record in self.records):
            with suppress(Timeout), self.store.open(key, on_wait=None) as draft:  # Whoever holds it will do this.
                draft.discard()
        remove_folder(self._folder)
        with suppress(OSError):
            self._command.rmdir()


def own_ingredient(name: str, title: str, checksum: str) -> Ingredient:
    return Ingredient(name=name, title=title, source=name, checksum=checksum, grade=Grade.STAND_IN)


def _plan(attack: Attack[Any], setup: Setup, networks: Networks) -> Plan:
    built_in, file = is_built_in(type(attack)), Path(getattr(inspect.getmodule(type(attack)), "__file__", None) or "")
    if not built_in and file.is_file():
        code = own_ingredient(file.name, file.name, file_checksum(file))
        setup = replace(setup, ingredients=setup.ingredients | {"code": code})
    usual = not built_in or attack == attack.for_images(
        setup.threat, setup.sample.images.pixels.shape[1:], setup.protocol.counting
    )
    name = f"{OWN_MODEL}-{re.sub(r'[^A-Za-z0-9_]', '_', attack.name)[:80]}{'' if usual else CHANGED}"
    plan, adapted = (
        setup.plan(name, attack, networks.of(attack)),
        built_in and usual and attack != attack.as_published("", setup.threat),
    )
    return replace(plan, experiment=plan.experiment.model_copy(update={"adapted": adapted}))


def _preparation_of(attack: Attack[Any]) -> str:
    return f"preparing-{_short(str(describe_attack(attack)))}"


def _with_more_calls(record: Record, calls: int) -> Record:
    return record.model_copy(update={"total_calls": (record.total_calls or 0) + calls})


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
