"""What a user asks for, read and checked before the model is asked anything."""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch

from querybench.benchmark.engine.devices import choose_device
from querybench.benchmark.engine.sweeps import check_sweep, combinations
from querybench.benchmark.own_model.choices import AttackSpec, Choice, read_threat
from querybench.benchmark.own_model.opening import open_model
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.records.format import OWN_MODEL, Protocol
from querybench.benchmark.records.store import Notify
from querybench.methods.attack import Attack
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError
from querybench.models.user.offer import Offer, storable
from querybench.models.user.sources import Data, open_data

DEFAULT_ATTACK = "cascade"  # No way of answering blinds it.


@dataclass(frozen=True, kw_only=True)
class Request:
    options: Options
    threat: Threat
    named: Choice
    for_the_gate: Choice | None  # takes the images that the named attacks leave, as those may have been blinded
    device: torch.device
    offer: Offer
    protocol: Protocol

    @classmethod
    def read(
        cls,
        data: Data,
        attacks: AttackSpec | Sequence[AttackSpec],
        norm: str,
        eps: float | str | None,
        options: Options,
        notify: Notify,
    ) -> "Request":
        threat = read_threat(norm, eps, targeted=options.targeted or options.target is not None, force=options.force)
        if options.fail_above is not None and math.isinf(threat.epsilon):
            raise QuerybenchError("With no radius any image can be broken, so a gate needs one. Give --eps a number.")
        named = Choice(attacks, threat, notify)
        named.check_wanted(options.networks or {}, surrogate=bool(options.surrogates), train=bool(options.train))
        check_sweep(options.settings or {}, named.usable(lambda _: None))
        unsure = options.fail_above is not None and DEFAULT_ATTACK not in named.names
        device, offer = choose_device(options.device and str(options.device)), open_data(data, options.images)
        return cls(
            options=options,
            threat=threat,
            named=named,
            for_the_gate=Choice(DEFAULT_ATTACK, threat, notify) if unsure else None,
            device=device,
            offer=offer,
            protocol=Protocol(
                preset=OWN_MODEL,
                image_source=storable(offer.title),
                images=options.images,
                budget=options.max_queries,
                counting=options.counting,
                seed=options.seed,
                device_kind=device.type,
            ),
        )

    def open(self, model: ModelSpec, cleanup: ExitStack) -> OwnModel:
        target = OwnModel(open_model(model, self.device, cleanup, self.options), self.device, self.options)
        if service := target.opened.service:
            target.takes_8_bits = service.takes_8_bits
        return target

    def variants(self, attacks: Iterable[Attack[Any]]) -> list[Attack[Any]]:
        """Each with every combination of the settings that were asked for."""
        sweep = self.options.settings or {}
        return [
            replace(attack, **chosen) if chosen else attack
            for attack in attacks
            for chosen in combinations(sweep, attack)
        ]

    @property
    def choices(self) -> list[Choice]:
        return [self.named, *filter(None, [self.for_the_gate])]

    @property
    def identity(self) -> str:
        """Tells an unfinished command from others on the same model."""
        return str((self.protocol, self.threat, self.named.names, len(self.offer), self.options.deciding))
