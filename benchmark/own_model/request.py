"""What a user asks for, read and checked before the model is asked anything."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, get_args

import torch

from querybench.benchmark.engine.devices import choose_device
from querybench.benchmark.engine.sweeps import check_sweep, combinations
from querybench.benchmark.own_model.choices import Choice
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.own_model.opening import open_model
from querybench.benchmark.own_model.options import DEFAULT_ATTACK, ModelSpec, Options
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.format import OWN_MODEL, Protocol
from querybench.benchmark.records.store import RecordStore
from querybench.methods.attack import Attack
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON, Goal, Norm
from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Offer
from querybench.models.user.sources import Data, open_data
from querybench.models.user.text import storable

Side = Literal["old", "new"]  # of a comparison

NO_RADIUS = "none"
LARGEST_LINF_RADIUS = 32 / 255  # in common use; the smallest in ℓ₂ is 36/255


@dataclass(frozen=True, kw_only=True)
class Request:
    options: Options
    store: RecordStore
    side: Side | None
    threat: Threat
    named: Choice
    following: Choice | None  # takes the images that the named attacks leave, as those may have been blinded
    device: torch.device
    offer: Offer

    @classmethod
    def read(cls, data: Data, options: Options, store: RecordStore, side: Side | None = None) -> "Request":
        threat = read_threat(options)
        if options.fail_above is not None and math.isinf(threat.epsilon):
            raise QuerybenchError("With no radius any image can be broken, so a gate needs one. Give --eps a number.")
        named = Choice(options.attack, threat, store.notify)
        named.check_wanted(options.networks or {}, surrogate=bool(options.surrogates), train=bool(options.train))
        check_sweep(options.settings or {}, named.attacks)
        # A model that hides its scores must neither pass a gate nor win a comparison.
        followed = (side or options.fail_above is not None) and DEFAULT_ATTACK not in named.names
        return cls(
            options=options,
            store=store,
            side=side,
            threat=threat,
            named=named,
            following=Choice(DEFAULT_ATTACK, threat, store.notify) if followed else None,
            device=choose_device(options.device and str(options.device)),
            offer=open_data(data, options.images),
        )

    def open(self, spec: ModelSpec, cleanup: ExitStack) -> OwnModel:
        return OwnModel(open_model(spec, self.device, cleanup, self.options), self.device, self.options)

    def attacks(self, networks: Networks | None = None) -> list[Attack[Any]]:
        """Each with every combination of the settings that were asked for. With `networks`, as they are to run."""
        return [
            replace(attack, **chosen) if chosen else attack
            for choice in filter(None, (self.named, self.following))
            for attack in (choice.fitted(networks) if networks else choice.attacks)
            for chosen in combinations(self.options.settings or {}, attack)
        ]

    @property
    def protocol(self) -> Protocol:
        return Protocol(
            preset=OWN_MODEL,
            image_source=storable(self.offer.title),
            images=self.options.images,
            budget=self.options.max_queries,
            counting=self.options.counting,
            seed=self.options.seed,
            device_kind=self.device.type,
        )

    @property
    def identity(self) -> str:
        """Tells an unfinished command from others on the same model. Two functions look the same until they answer."""
        return str((self.protocol, self.threat, self.named.names, len(self.offer), self.options.deciding, self.side))


def read_threat(options: Options) -> Threat:
    typed, eps = str(options.norm).lower(), options.eps
    if (norm := cast(Norm, {"inf": "linf", "2": "l2"}.get(typed, typed))) not in get_args(Norm):
        raise QuerybenchError(f"There is no norm {norm!r}. Use linf or l2.")
    goal: Goal = "targeted" if options.targeted or options.target is not None else "untargeted"
    if eps is not None and str(eps).strip().lower() == NO_RADIUS:
        return Threat(norm, goal)
    try:
        above, slash, below = str(PUBLISHED_EPSILON[norm] if eps is None else eps).partition("/")
        epsilon = float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError) as error:
        raise QuerybenchError(f"ε cannot be {eps!r}. Write a number or a fraction, as in 0.03 or 8/255.") from error
    threat = Threat(norm, goal, epsilon)
    if epsilon == math.inf or (norm == "linf" and epsilon == 1):
        raise QuerybenchError(f"Pixels run from 0 to 1, so ε = {eps} allows any image. Did you mean 1/255?")
    if norm == "l2" and epsilon <= LARGEST_LINF_RADIUS and not options.force:
        raise QuerybenchError(
            f"ε = {eps} is the size of an ℓ∞ radius. In ℓ₂ it is shared among all pixels, and usual values are "
            "0.5 to 5. Did you mean --norm linf? If not, pass --force."
        )
    return threat
