"""Keeps watch on a user's model during one command: which model it is, whether it is well, and what it has cost."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from querybench.benchmark.engine.canaries import BreakdownError, Canaries
from querybench.benchmark.engine.plan import Plan
from querybench.benchmark.own_model.examination import examine
from querybench.benchmark.own_model.fingerprint import recognise
from querybench.benchmark.own_model.opened import short
from querybench.benchmark.own_model.request import Request
from querybench.benchmark.own_model.subject import Subject
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.store import RecordStore
from querybench.methods.targets.journal import StaleAnswersError, journalled
from querybench.methods.targets.meter import CapReachedError, booked
from querybench.methods.targets.target import Target
from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged, text_checksum
from querybench.models.user.offer import Offer

ALL_CALLS, SALT = "all.calls", "salt"


@contextmanager
def watching(model: OwnModel, request: Request) -> Iterator["Watch"]:
    """Holds the command's draft, and keeps all its tries together under the cap."""
    store, cap = request.store, request.options.max_calls
    key = f"command-{short(text_checksum(model.ingredient.checksum, request.identity))}"
    with (
        store.open(key, partial(store.notify, "waiting for another process, which runs the same command")) as draft,
        model.meter.booking(account := draft.folder / ALL_CALLS),
        model.meter.allowing(cap and cap - booked(account)),
    ):
        yield Watch(model, store, draft.folder)


@dataclass
class Watch:
    model: OwnModel
    store: RecordStore
    _command: Path  # has a folder for each model that has answered to the name
    canaries: Canaries | None = None
    is_look_alike: bool = False  # of the other model in a comparison

    @property
    def folder(self) -> Path:
        return self._command / short(self.model.ingredient.checksum)

    def examine(self, offer: Offer, unlike: str | None) -> None:
        """This alone is asked at every try, as it shows that the model is still the same."""
        model, account = self.model, self._command / "examination.calls"
        with model.meter.booking(account):
            examine(model, offer)
            checksum = recognise(model, self.store, lambda known: (self._command / short(known)).exists())
            if not model.opened.registered:
                self.is_look_alike = checksum == unlike and not model.opened.has_code
                checksum = text_checksum(checksum, self._salt()) if self.is_look_alike else checksum
                self.canaries = Canaries(model, model.examined.questions, model.examined.logits)
        title = model.ingredient.title + (", in half precision" if model.coarse else "")
        model.ingredient = model.ingredient.model_copy(update={"title": title, "checksum": checksum})
        self.folder.mkdir(exist_ok=True)
        account.replace(self.folder / f"screening-{uuid.uuid4().hex}.calls")

    def _salt(self) -> str:
        """The same at every try of this command, and never in another, whose look-alike may be a third model."""
        if not (path := self._command / SALT).exists():
            with staged(path) as draft:
                draft.write_text(uuid.uuid4().hex, encoding="ascii")
        return path.read_text(encoding="ascii")

    def preparing(self, prepare: Callable[[Target], tuple[Subject, list[Plan]]]) -> tuple[Subject, list[Plan]]:
        """`prepare` gets the model behind a journal."""
        model, agree = self.model, self.canaries.agree if self.canaries else None
        with journalled(model, self.folder / "answers", model.reading.classes, model.device, agree) as journal:

            def vouch() -> None:
                self.check(discard=journal.clear)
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
                self.canaries = None
            vouch()
        return subject, plans

    def booking(self, account: str) -> AbstractContextManager[None]:
        return self.model.meter.booking(self.folder / f"{account}.calls")

    def booked(self, *accounts: str) -> int:
        """Over all tries. A name may be a pattern."""
        return booked(*(path for account in accounts for path in self.folder.glob(f"{account}.calls")))

    def check(self, discard: Callable[[], None]) -> None:
        try:
            if self.canaries:
                with self.booking("screening"):
                    self.canaries.check()
        except BreakdownError:
            discard()
            raise
