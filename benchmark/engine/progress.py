"""What an unfinished run has saved. The journal beside it has the answers that came since."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from querybench.benchmark.records.format import Environment, Outcome, Record
from querybench.benchmark.records.store import Draft
from querybench.models.storage import staged


class Tally(BaseModel):
    outcomes: list[Outcome] = []
    environments: list[Environment] = []
    seconds: float = 0
    unbooked_calls: int = 0  # of the outcomes that it began with
    grown_from: str | None = None
    at_once: int | None = None  # of the batch that asked for the journal's answers


@dataclass
class Progress:
    path: Path
    tally: Tally
    in_flight: dict[str, Any] = field(default_factory=dict)  # from `Run.saved`

    @classmethod
    def of(cls, draft: Draft, smaller: Record | None = None) -> "Progress":
        """With no save, it begins with the outcomes of the `smaller` run."""
        path = draft.folder / "progress"
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            return cls(path, Tally.model_validate_json(saved["tally"]), saved["in_flight"])
        except Exception:  # A damaged file can raise nearly anything.
            if path.exists():
                draft.store.notify(f"{path} is damaged, so its images are attacked again.")
        parts = [*filter(None, [smaller]), *draft.parts()]
        outcomes = list({outcome.image: outcome for part in parts for outcome in part.outcomes}.values())
        tally = Tally(
            outcomes=outcomes,
            environments=[environment for part in parts[:1] for environment in part.environments],
            seconds=sum(part.seconds for part in parts),
            unbooked_calls=sum(outcome.calls + outcome.verification_calls for outcome in outcomes),
            grown_from=smaller.experiment.key if smaller else None,
        )
        return cls(path, tally)

    def save(self) -> None:
        with staged(self.path) as draft:
            torch.save({"tally": self.tally.model_dump_json(), "in_flight": self.in_flight}, draft)
