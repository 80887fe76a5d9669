"""One whole extraction: the target behind an oracle, DaST or replay, the choice of a period, and the weights file."""

import hashlib
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from querybench.benchmark.engine.client import Client
from querybench.benchmark.engine.client.cache import StaleAnswersError
from querybench.benchmark.engine.loopback import serving
from querybench.benchmark.training.extraction.monitor import CollapseError, Monitor
from querybench.benchmark.training.extraction.transfer_rate import TransferRate
from querybench.methods.oracle import Budget, Oracle
from querybench.methods.targets.compiling import compiled_target
from querybench.methods.targets.counter import logged_calls
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local, Target
from querybench.methods.training.dast import dast_step
from querybench.methods.training.replay import replay_step
from querybench.models.architectures.generators import Shape
from querybench.models.classifier import Classifier
from querybench.models.datasets import DATASETS
from querybench.models.errors import QuerybenchError
from querybench.models.pictures import encode_row
from querybench.models.registry import LoadedModel
from querybench.models.training.history import History, Period
from querybench.models.training.loop import fit
from querybench.models.training.recipe import ExtractionRecipe, ReplayRecipe, SubstituteRecipe
from querybench.models.training.trained_weights import Trained
from querybench.models.training.trainer import Training

SHOWN_BRANCHES = 20


@dataclass
class Extraction:
    recipe: ExtractionRecipe
    steps: int
    substitute: Classifier
    client: Client
    checksum: str  # of the target
    folder: Path  # for all that an interrupted training needs to go on
    monitor: Monitor = field(init=False)
    _log: Path = field(init=False)

    def train(self, shape: Shape, classes: int, title: str) -> None:
        recipe, identity = self.recipe, f"{self.recipe} {self.checksum}"
        device = next(self.substitute.parameters()).device
        self._log = self.folder / f"calls-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.txt"
        ends, stops = recipe.period_ends(self.steps), isinstance(recipe, SubstituteRecipe)
        self.monitor = Monitor(self.substitute, classes, ends, self.folder, stops=stops)
        client = self.client
        with client.session(self._log.with_suffix(".answers"), self._log) as cache, suppress(CollapseError):

            def ask(pixels: Tensor, _: Tensor) -> Tensor:
                with true_float32(device):
                    try:
                        logits = client(pixels)
                    except StaleAnswersError:
                        logits = client(pixels)
                    if client.check_is_due:
                        client.check_health()
                return logits

            def end_round() -> None:
                with true_float32(device):
                    client.check_health()
                cache.release()

            budget = Budget.open(1, self.steps * recipe.queries_per_step, "paper")
            oracle_for = partial(Oracle, ask, classes, budget, torch.zeros(1, dtype=torch.long, device=device))
            if isinstance(recipe, ReplayRecipe):
                oracle, kept = oracle_for("scores"), self._log.with_suffix(".rounds")
                train_step = replay_step(
                    recipe, self.steps, self.substitute, oracle, shape, self.monitor, kept, on_kept=end_round
                )
            else:
                train_step = dast_step(recipe, self.substitute, oracle_for(recipe.access), shape, self.monitor)
                train_step = replace(train_step, on_saved=cache.release)
            train_step = replace(train_step, own_state=train_step.own_state | {"counts": self.monitor.counts})
            fit(
                self.substitute,
                train_step,
                self.steps,
                checkpoint=self.folder / "checkpoint",
                identity=identity,
                title=title,
            )
        self.substitute.eval()

    def conclude(self, periods: list[Period]) -> History:
        """Give the substitute the weights of the period that is kept."""
        kept = self._choose(periods)
        return History(
            target_checksum=self.checksum,
            queries=periods[-1].queries,
            calls=logged_calls(self._log),
            assessment_calls=0,
            periods=periods,
            kept=kept,
            changes=[],
            generated=encode_row(self.monitor.restore(kept)[:SHOWN_BRANCHES].numpy()),
        )

    def _choose(self, periods: list[Period]) -> int:
        if isinstance(self.recipe, ReplayRecipe):  # It forgets no answer, so a later period is never the worse.
            return len(periods) - 1
        if self.recipe.selection == "test_data":
            return max(range(len(periods)), key=lambda index: periods[index].transfer or 0)
        if not (healthy := [index for index, period in enumerate(periods) if not period.collapsed]):
            raise QuerybenchError(
                f"Training collapsed from the start: after {periods[-1].queries:,} queries the target still gave "
                f"nearly all generated images one label. Delete {self.folder}, and try another attack, or other "
                "settings with `querybench train --set`."
            )
        return healthy[-1]


def extract_substitute(training: Training, attacked: LoadedModel, device: torch.device, *, stand_in: bool) -> None:
    recipe, dataset = cast(ExtractionRecipe, training.weights.recipe), DATASETS[training.dataset]
    folder, substitute = training.destination.with_suffix(".unfinished"), training.model.untrained().to(device)
    with ExitStack() as services:
        local = Local(attacked.classifier, pass_size=recipe.batch_size)
        like = torch.zeros(1, *dataset.shape, device=device)
        if attacked.model.served:
            target: Target = services.enter_context(serving(attacked.classifier, dataset, device, recipe.access))
        else:
            target = compiled_target(local, like, attacked.checksum)
        extraction = Extraction(
            recipe, training.steps, substitute, Client(target, dataset.classes, device), attacked.checksum, folder
        )
        extraction.train(dataset.shape, dataset.classes, training.model.name)

        periods, calls = extraction.monitor.periods(), target.counter.calls
        selects = isinstance(recipe, SubstituteRecipe) and recipe.selection == "test_data"
        test_set = dataset.load("test") if dataset.on_disk() or selects else None
        if test_set:
            transfer_rate = TransferRate(dataset, test_set, target, recipe.assessed_images, device)
            for index, period in enumerate(periods):
                extraction.monitor.restore(index)
                periods[index] = transfer_rate.of(period, substitute)

    own_recipe = cast(Trained, training.model.weights).recipe
    changed = [each.name for each in fields(recipe) if getattr(recipe, each.name) != getattr(own_recipe, each.name)]
    known = {
        "assessment_calls": target.counter.calls - calls,
        "changes": [f"{name}={getattr(recipe, name)}" for name in changed],
    }
    history = extraction.conclude(periods).model_copy(update=known)
    training.store(substitute, [attacked], test_set, training_set="none", stand_in=stand_in, history=history)
