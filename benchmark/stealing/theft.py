"""The whole of one training: the target behind an oracle, DaST, the choice of a period, and the weights file."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from querybench.benchmark.service import serving
from querybench.benchmark.stealing.account import AccountedTarget
from querybench.benchmark.stealing.assessment import Assessment
from querybench.benchmark.stealing.monitor import CollapseError, Monitor
from querybench.methods.oracle import Ledger, Oracle
from querybench.methods.target import Target
from querybench.methods.training.dast import teach_substitute
from querybench.models.classifier import Classifier
from querybench.models.datasets import DATASETS
from querybench.models.errors import QuerybenchError
from querybench.models.pictures import encode_row
from querybench.models.registry import LoadedModel
from querybench.models.training.history import History, Period
from querybench.models.training.loop import fit
from querybench.models.training.recipe import SubstituteRecipe
from querybench.models.training.trained_weights import Trained
from querybench.models.training.trainer import Training


def steal(training: Training, victim: LoadedModel, device: torch.device, *, stand_in: bool) -> None:
    recipe, dataset = cast(SubstituteRecipe, training.weights.recipe), DATASETS[training.dataset]
    folder, substitute = training.destination.with_suffix(".unfinished"), training.model.untrained().to(device)
    folder.mkdir(exist_ok=True)
    with ExitStack() as services:
        classifier: Callable[[Tensor], Tensor] = victim.classifier
        if victim.model.served:
            classifier = services.enter_context(serving(classifier, dataset, device, recipe.access))
        identity = f"{recipe} {victim.checksum}"
        account = folder / f"calls-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.txt"
        target = AccountedTarget(classifier, recipe.batch_size, account)
        monitor = _train(training, substitute, target, folder, identity)

        periods, judge = monitor.periods(), Target(classifier, recipe.batch_size)
        if dataset.on_disk() or recipe.selection == "test_data":
            assessment = Assessment(dataset, judge, recipe.assessed_images, device)
            for index, period in enumerate(periods):
                monitor.restore(index)
                periods[index] = assessment.of(period, substitute)

    kept = _choose(periods, recipe, folder)
    own_recipe = cast(Trained, training.model.weights).recipe
    changed = [field.name for field in fields(recipe) if getattr(recipe, field.name) != getattr(own_recipe, field.name)]
    history = History(
        target_checksum=victim.checksum,
        queries=periods[-1].queries,
        calls=target.total_calls,
        assessment_calls=judge.calls,
        periods=periods,
        kept=kept,
        changes=[f"{name}={getattr(recipe, name)}" for name in changed],
        generated=encode_row(monitor.restore(kept).numpy()),
    )
    test_set = dataset.load("test") if dataset.on_disk() else None
    training.store(substitute, [victim], test_set, training_set="none", stand_in=stand_in, history=history)
    shutil.rmtree(folder)


def _train(training: Training, substitute: Classifier, target: Target, folder: Path, identity: str) -> Monitor:
    recipe, dataset = cast(SubstituteRecipe, training.weights.recipe), DATASETS[training.dataset]
    device = next(substitute.parameters()).device
    ledger = Ledger.open(1, training.steps * recipe.batch_size, "paper", device)
    oracle = Oracle(target, dataset.classes, ledger, torch.zeros(1, dtype=torch.long, device=device), recipe.access)
    monitor = Monitor(substitute, dataset.classes, training.steps, folder)
    lesson = teach_substitute(recipe, substitute, oracle, dataset.shape, monitor)
    lesson = replace(lesson, own_state=lesson.own_state | {"counts": monitor.counts})
    with suppress(CollapseError):
        fit(
            substitute,
            lesson,
            training.steps,
            checkpoint=folder / "checkpoint",
            identity=identity,
            title=training.model.name,
        )
    substitute.eval()
    return monitor


def _choose(periods: list[Period], recipe: SubstituteRecipe, folder: Path) -> int:
    if recipe.selection == "test_data":
        return max(range(len(periods)), key=lambda index: periods[index].transfer or 0)
    if not (healthy := [index for index, period in enumerate(periods) if not period.collapsed]):
        raise QuerybenchError(
            f"Training collapsed from the start: after {periods[-1].queries:,} queries the target still gave nearly "
            f"all generated images one label. Delete {folder}, and try other settings with --set."
        )
    return healthy[-1]
