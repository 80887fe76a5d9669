"""Saves adversarial images: as a PNG if that still fools the model from inside the ball, and otherwise as an array."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from querybench.benchmark.engine.verification import REPEATS, outer_radius
from querybench.benchmark.own_model.victim import Victim
from querybench.benchmark.records.format import Outcome, Record
from querybench.methods.geometry import per_image
from querybench.methods.randomness import Streams
from querybench.methods.targets.target import Target
from querybench.methods.threat import Threat
from querybench.models.datasets.images import to_unit_range
from querybench.models.user.photographs import read_photograph, to_picture

SHRINKINGS = 100
COLUMNS = ("file", "label", "wanted", "success", "queries", "calls", "distance", "saved")


def rounded_into_ball(adversarial: Tensor, clean: Tensor, threat: Threat) -> Tensor:
    """8-bit levels. Where rounding would leave the ball, the change is first shrunk until it does not."""
    levels = (255 * adversarial).round()
    for step in range(1, SHRINKINGS + 1):
        if not (outside := threat.distance(levels / 255, clean) > outer_radius(threat)).any():
            break
        levels = (255 * adversarial.lerp(clean, step / SHRINKINGS)).round().where(per_image(outside), levels)
    return levels.byte()


@dataclass(frozen=True)
class Saver:
    victim: Victim
    threat: Threat
    seed: int
    folder: Path
    name_of: Callable[[int], str]

    def __call__(self, outcomes: list[Outcome], clean: Tensor, adversarial: Tensor) -> list[Outcome]:
        if not (rows := [row for row, outcome in enumerate(outcomes) if outcome.success]):
            return outcomes
        successes, clean, adversarial = [outcomes[row] for row in rows], clean[rows], adversarial[rows]
        # A PNG gets its name only once it has been read back and checked.
        with TemporaryDirectory(dir=self.folder.parent) as drafts:
            paths = [Path(drafts) / f"{self._stem(outcome)}.png" for outcome in successes]
            for path, levels in zip(paths, rounded_into_ball(adversarial, clean, self.threat), strict=True):
                to_picture(levels).save(path)
            read_back = to_unit_range(torch.stack([read_photograph(path) for path in paths]).to(clean.device))
            holding, calls = self._check(successes, read_back, clean)
            saved = {}
            for outcome, path, holds, exact in zip(successes, paths, holding, adversarial, strict=True):
                if not holds:
                    path.unlink()
                    np.save(path := path.with_suffix(".npy"), exact.cpu().numpy())
                path.replace(self.folder / path.name)
                update = {"saved": path.name, "verification_calls": outcome.verification_calls + calls}
                saved[outcome.image] = outcome.model_copy(update=update)
        return [saved.get(outcome.image, outcome) for outcome in outcomes]

    def _stem(self, outcome: Outcome) -> str:
        source = re.sub(r"[^\w-]+", "_", PurePosixPath(self.name_of(outcome.image)).stem)[:40]
        return f"{outcome.image:05}-{source}-label{outcome.label}"

    def _check(self, outcomes: list[Outcome], images: Tensor, clean: Tensor) -> tuple[list[bool], int]:
        """Which images fool the model by more than rounding, and every time. Also how often each was sent."""
        victim, rows = self.victim, torch.arange(len(images))
        ids = torch.tensor([outcome.image for outcome in outcomes])
        target = Target(victim, victim.pass_size, Streams(self.seed, "saving", ids, victim.device))
        classes = torch.tensor([each.label if each.wanted is None else each.wanted for each in outcomes]).to(
            clean.device
        )
        holding = self.threat.distance(images, clean) <= outer_radius(self.threat)
        for _ in range(calls := REPEATS if victim.randomised else 1):
            logits = target(images, rows)
            holding &= self.threat.margin(logits, classes) > victim.logit_slack * logits.amax(1).abs().clamp(min=1)
        return holding.tolist(), calls


def list_outcomes(record: Record) -> str:
    """As CSV."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows([_as_text(getattr(outcome, column)) for column in COLUMNS] for outcome in record.outcomes)
    return text.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
