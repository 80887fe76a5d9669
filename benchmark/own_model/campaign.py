"""Runs the attacks of one command on a user's model, into their records.

Their drafts stay until the whole command has ended. So one that is stopped goes on without paying again, and one that
has finished asks the model afresh when it is repeated, as a gate must.
"""

import hashlib
import inspect
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout
from torch import Tensor
from tqdm import tqdm

from querybench.benchmark.engine.plan import Plan, Setup, describe_attack
from querybench.benchmark.engine.recording import make_record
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
from querybench.methods.targets.journal import journalled
from querybench.methods.targets.meter import booked
from querybench.methods.targets.target import Target
from querybench.models.storage import file_checksum, remove_folder
from querybench.models.user.code import blaming
from querybench.models.user.offer import Offer


@contextmanager
def campaign_on(model: OwnModel, store: RecordStore, options: object) -> Iterator["Campaign"]:
    """`options` tell the command from others. What it leaves unfinished is removed only if the block succeeds."""
    key = f"command-{_short(f'{model.ingredient.checksum} {options}')}"
    with store.open(key, partial(store.notify, "waiting for another process, which runs the same command")) as draft:
        yield (campaign := Campaign(model, store, draft.folder))
        campaign.discard()


@dataclass
class Campaign:
    model: OwnModel
    store: RecordStore
    _command: Path  # has a folder for each model that has answered to the name
    _keys: list[str] = field(default_factory=list)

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
        title = model.ingredient.title + (", in half precision" if model.coarse else "")
        model.ingredient = model.ingredient.model_copy(update={"title": title, "checksum": checksum})
        self._folder.mkdir(exist_ok=True)
        account.replace(self._folder / f"screening-{uuid.uuid4().hex}.calls")

    @contextmanager
    def screening(self) -> Iterator[Target]:
        model = self.model
        with journalled(model, self._folder / "answers", model.reading.classes, model.device) as journal:
            yield journal

    def booking(self, account: str) -> AbstractContextManager[None]:
        return self.model.meter.booking(self._folder / f"{account}.calls")

    def run(self, attack: Attack[Any], setup: Setup, networks: Networks, subject: Subject) -> Record:
        with self.booking(account := f"preparing-{_short(str(describe_attack(attack)))}"):
            plan = _plan(attack, setup, networks)
        accounts = [self._folder / f"{account}.calls", *([] if self._keys else self._folder.glob("screening*.calls"))]
        self._keys.append(plan.experiment.key)
        waiting = f"waiting for another process, which is running {attack.name} on the same model"
        with (
            self.store.open(plan.experiment.key, partial(self.store.notify, waiting)) as draft,
            tqdm(None, attack.name, len(plan.job.images), False, unit="image", disable=None) as bar,
        ):
            saved = draft.folder / "adversarial"

            def save(outcome: Outcome, exact: Tensor, levels: Tensor) -> Outcome:
                return save_adversarial(saved, subject.candidates.name(outcome.image), outcome, exact, levels)

            with nullcontext() if is_built_in(type(attack)) else blaming(f"The attack {attack.name}"):
                plan = replace(plan, calls_before=booked(*accounts))
                record = in_users_terms(make_record(plan, draft, lambda done: bar.update(done - bar.n), save), subject)
            publish(record, saved, self.store)
            self.store.write(record)
        return record

    def discard(self) -> None:
        for key in self._keys:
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


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
