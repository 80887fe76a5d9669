"""Runs attacks on a user's model into their records."""

import inspect
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from querybench.benchmark.engine.plan import PICTURED, Plan, describe_experiment, describe_starts
from querybench.benchmark.engine.recording import record_parts
from querybench.benchmark.engine.runner import Job, wanted_classes
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.sample import Candidates, Sample, choose_starts
from querybench.benchmark.own_model.saving import Saver, list_outcomes
from querybench.benchmark.records.format import CHANGED, CUSTOM, Grade, Ingredient, Protocol, Record
from querybench.benchmark.records.store import Draft, RecordStore
from querybench.methods.attack import Attack
from querybench.methods.registry import is_built_in
from querybench.models.storage import file_checksum
from querybench.models.user.code import blaming
from querybench.models.user.offer import storable


@dataclass(frozen=True, kw_only=True)
class Campaign:
    candidates: Candidates
    sample: Sample
    networks: Networks
    protocol: Protocol
    class_names: Sequence[str]
    remarks: list[str]
    folder: Path
    notify: Callable[[str], None]

    def run(self, attacks: Sequence[Attack[Any]]) -> list[Record]:
        """No record is finished until all are.

        So an interrupted command goes on where it stopped, and a finished one asks the model afresh, as a gate must.
        """
        victim, store = self.candidates.victim, RecordStore(self.folder)
        booked, pending = 0, []
        with ExitStack() as held:
            for attack in attacks:
                plan = self._plan(attack)
                waiting = f"waiting for another process, which is running {attack.name} on the same model"
                draft = held.enter_context(store.open(plan.experiment, partial(self.notify, waiting)))
                done = draft.outcomes()
                earlier = sum(each.calls + each.verification_calls for each in done)
                self._attack(plan, draft, len(done))
                pending.append((draft, earlier + victim.seen - booked))
                booked = victim.seen
            return [self._finish(draft, total_calls) for draft, total_calls in pending]

    def _plan(self, attack: Attack[Any]) -> Plan:
        victim, threat, images = self.candidates.victim, self.networks.threat, self.sample.images
        supplied = {role: self.networks.supply(role) for role in attack.traits.networks}
        source = self.protocol.image_source
        ingredients = {role: model.ingredient for role, model in supplied.items()} | {
            "target": victim.ingredient,
            "images": _ingredient(source, f"{len(images):,} images", images.checksum),
        }
        if not is_built_in(type(attack)) and (code := _source_file(attack)):
            ingredients["code"] = _ingredient(code.name, code.name, file_checksum(code))
        starts = None
        if threat.goal in attack.traits.starts_adversarial:
            wanted = wanted_classes(images.labels, victim.reading.classes)
            starts = choose_starts(self.candidates, images, wanted, self.protocol.seed)
            ingredients["starts"] = describe_starts(starts, source, Grade.STAND_IN)
        job = Job(
            attack=attack,
            threat=threat,
            classifier=victim,
            classes=victim.reading.classes,
            images=images,
            budget=self.protocol.budget,
            counting=self.protocol.counting,
            seed=self.protocol.seed,
            networks={role: model.classifier for role, model in supplied.items()},
            starts=starts.pixels if starts else None,
            pictured=PICTURED,
            device=victim.device,
            batch_size=victim.batch_size,
        )
        name = f"{CUSTOM}-{re.sub(r'[^A-Za-z0-9_]', '_', attack.name)[:80]}{'' if _is_usual(job) else CHANGED}"
        experiment = describe_experiment(name, job, self.protocol, ingredients)
        return Plan(job=job, experiment=experiment, screening_calls=self.sample.screened, audited=False)

    def _attack(self, plan: Plan, draft: Draft, done: int) -> None:
        job, saved = plan.job, draft.folder / "adversarial"
        saved.mkdir(parents=True, exist_ok=True)
        saver = Saver(self.candidates.victim, job.threat, self.protocol.seed, saved, self.candidates.name)
        with (
            tqdm(None, job.attack.name, len(job.images), False, unit="image", initial=done, disable=None) as bar,
            nullcontext() if is_built_in(type(job.attack)) else blaming(f"The attack {job.attack.name}"),
        ):
            record_parts(plan, draft, bar.update, saver)

    def _finish(self, draft: Draft, total_calls: int) -> Record:
        record = draft.joined(self.sample.images.ids.tolist())
        used = {label for outcome in record.outcomes for label in (outcome.label, outcome.wanted) if label is not None}
        record = record.model_copy(
            update={
                "outcomes": [
                    each.model_copy(update={"file": self.candidates.name(each.image)}) for each in record.outcomes
                ],
                "class_names": {label: storable(self.class_names[label]) for label in sorted(used) if self.class_names},
                "remarks": self.remarks,
                "total_calls": total_calls,
            }
        )
        saved, destination = draft.folder / "adversarial", self.folder / "adversarial" / record.experiment.key
        recorded = {outcome.saved for outcome in record.outcomes}
        for path in saved.iterdir():
            if path.name not in recorded:  # of an image that was interrupted
                path.unlink()
        (saved / "images.csv").write_text(list_outcomes(record), encoding="utf-8-sig", newline="")
        if destination.exists():
            shutil.rmtree(destination)
        shutil.copytree(saved, destination)
        draft.finish(record)
        return record


def _ingredient(name: str, title: str, checksum: str) -> Ingredient:
    return Ingredient(name=name, title=title, source=name, checksum=checksum, grade=Grade.STAND_IN)


def _source_file(attack: Attack[Any]) -> Path | None:
    file = getattr(inspect.getmodule(type(attack)), "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _is_usual(job: Job) -> bool:
    return not is_built_in(type(job.attack)) or job.attack == job.attack.as_published("", job.threat)
