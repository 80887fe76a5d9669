"""Finds the networks that attacks need for themselves: those that the user names, bundled ones, or trained ones."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice, tee
from typing import Any

import torch
from torch import nn

from querybench.benchmark.engine.plan import Described
from querybench.benchmark.own_model.learning import (
    FROM_POOL,
    STOLEN,
    learn_from_pool,
    steal_substitute,
    stealing_queries,
)
from querybench.benchmark.own_model.opening import open_model
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.stock import stock_surrogates
from querybench.benchmark.own_model.surrogate import Surrogate
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.format import Ingredient
from querybench.methods.attack import Attack
from querybench.methods.threat import Threat
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.ensemble import Ensemble
from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.registry import all_models
from querybench.models.stand_ins import QUICK_STAND_INS
from querybench.models.user.code import blaming

ENSEMBLE = "ensemble"
CLASSIFIER_ROLES = ("surrogate", "substitute", ENSEMBLE)
AGAIN = "Run the same `querybench attack` command with"


@dataclass(kw_only=True)
class Networks:
    model: OwnModel
    threat: Threat
    images: Images
    options: Options
    cleanup: ExitStack
    _found: dict[str, Described] = field(default_factory=dict)
    _lacking: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._stock: Iterator[Described] = stock_surrogates(self.model, self.images, self.options.barred, self.cleanup)

    @property
    def _named(self) -> Mapping[str, ModelSpec]:
        return self.options.networks or {}

    def check(self, role: str) -> None:
        """Raise what `find` would, without training. It is an UnavailableError if only something is missing."""
        if role in self._named or not self.options.train or role not in (*FROM_POOL, *STOLEN):
            self.find(role)
        elif role not in STOLEN:
            self.find("surrogate")

    def of(self, attack: Attack[Any]) -> dict[str, Described]:
        """With those of its optional ones that can be had."""
        roles = *attack.traits.networks, *(role for role in attack.traits.optional if not self.lack_of(role))
        return {role: self.find(role) for role in roles}

    def lack_of(self, role: str) -> str | None:
        """Why there is no such network, if there is none."""
        if role not in self._lacking:
            try:
                self.check(role)
            except UnavailableError as error:
                self._lacking[role] = str(error)
        return self._lacking.get(role)

    def find(self, role: str) -> Described:
        if role not in self._found:
            self._found[role] = self._look_for(role)
        return self._found[role]

    def _look_for(self, role: str) -> Described:
        steps = None if isinstance(self.options.train, bool) else self.options.train
        if role in self._named:
            return self._open(self._named[role], role)
        if role in CLASSIFIER_ROLES and self.options.surrogates:
            return _joined([self._open(spec, role) for spec in self.options.surrogates])
        if self.options.train and role in STOLEN:
            return steal_substitute(role, self.model, steps)
        if self.options.train and role in FROM_POOL:
            return learn_from_pool(role, self.model, self.threat, self.find("surrogate"), self.images, steps)
        if role in CLASSIFIER_ROLES:
            self._stock, stock = tee(self._stock)  # Each is opened and checked once, and only if it is wanted.
            if members := list(stock if role == ENSEMBLE else islice(stock, 1)):
                return _joined(members)
        elif name := self._bundled(role):
            return self._open(name, role)
        raise UnavailableError(self._missing(role))

    def _bundled(self, role: str) -> str | None:
        fitting = (self.model.sizing.shape, self.model.reading.classes)
        dataset = next((each.name for each in DATASETS.values() if (each.shape, each.classes) == fitting), None)
        network = f"simulator_{self.threat.norm}_{self.threat.goal}" if role == "simulator" else role
        names = [f"{QUICK_STAND_INS.get(network)}_{dataset}{suffix}" for suffix in (".bundled", "")]
        return next((name for name in names if (each := all_models().get(name)) and each.weights.complete()), None)

    def _open(self, spec: ModelSpec, role: str) -> Described:
        try:
            opened, model = open_model(spec, self.model.device, self.cleanup), self.model
        except UnavailableError as error:  # One that the user has named must not be left out.
            raise QuerybenchError(str(error)) from error
        name, clean = opened.ingredient.name, to_unit_range(self.images.pixels[:2].to(model.device))
        if not isinstance(opened.call, nn.Module):
            raise QuerybenchError(f"The {role} {name} has no gradients. Name a PyTorch model for that.")
        with torch.no_grad(), blaming(f"Asking the {role} {name} about images of the shape {tuple(clean.shape)}"):
            network = opened.call if opened.registered else Surrogate(opened.call, opened.dtype, clean)
            found = tuple(network(clean).shape[1:])
        if found != (wanted := model.sizing.shape if role == "autoencoder" else (model.reading.classes,)):
            raise QuerybenchError(
                f"The {role} {name} gives outputs of the shape {found}, but for this model they must be {wanted}. "
                "Name one with the model's own classes."
            )
        ingredient = opened.ingredient
        if ingredient.checksum == model.opened.ingredient.checksum:
            ingredient = ingredient.model_copy(update={"title": f"{ingredient.title}, which is the target itself"})
        return Described(network, ingredient)

    def _missing(self, role: str) -> str:
        shape = "×".join(map(str, self.model.sizing.shape))
        none = f"None is bundled for these {shape} images and their {self.model.reading.classes:,} classes."
        if role in STOLEN:
            queries = stealing_queries(role, train=True, examined=self.model)
            return f"It first trains a substitute, on {queries:,} queries to the model. {AGAIN} --train to allow that."
        if role == ENSEMBLE:
            return (
                f"No surrogate at hand knows these {self.model.reading.classes:,} classes. Name one with --surrogate."
            )
        if role in CLASSIFIER_ROLES:
            return f"It needs a PyTorch model with the same classes. {none} {AGAIN} --surrogate MODEL."
        if role in FROM_POOL:
            return f"It needs a {role.replace('_', ' ')}. {none} {AGAIN} --train --surrogate MODEL to train one."
        return f"It needs a network of its own. {AGAIN} --network {role}=MODEL."


def _joined(members: list[Described]) -> Described:
    if len(members) == 1:
        return members[0]
    fields = {
        name: " + ".join(getattr(member.ingredient, name) for member in members)
        for name in ("name", "title", "source", "checksum")
    }
    ingredient = Ingredient.model_validate({"grade": members[0].ingredient.grade, **fields})
    return Described(Ensemble(member.network for member in members), ingredient)
