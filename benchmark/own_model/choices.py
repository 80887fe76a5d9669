"""Finds the attacks that the user named, and leaves out those of `all` that cannot run."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from querybench.benchmark.own_model.learning import FROM_POOL
from querybench.benchmark.own_model.networks import CLASSIFIER_ROLES, Networks
from querybench.benchmark.own_model.options import AttackSpec
from querybench.benchmark.records.store import Notify
from querybench.methods.attack import Attack
from querybench.methods.registry import adopt, all_attacks, get_attack
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.user.code import blaming

EVERY = "all"


class Choice:
    """The attacks to run. One that was named must be able to; of `all`, those that cannot are left out."""

    def __init__(self, asked: AttackSpec | Sequence[AttackSpec], threat: Threat, notify: Notify) -> None:
        if isinstance(asked, str):
            asked = list(dict.fromkeys(name.strip() for name in asked.split(",") if name.strip()))
        specs = list(asked) if isinstance(asked, Sequence) else [asked]
        self._given = [spec for spec in specs if isinstance(spec, Attack)]
        every = [spec for spec in specs if isinstance(spec, str) and spec.lower() == EVERY]
        self._named = [_configured(spec, threat) for spec in specs if spec not in every]
        for attack in self._named:
            attack.check_usable(threat, attack.traits.networks, has_starts=True)
            if any(other.name == attack.name and type(other) is not type(attack) for other in self._named):
                raise QuerybenchError(
                    f"Two of the attacks are named {attack.name}. Rename one, or run them one by one."
                )
        kinds = [kind for kind in all_attacks().values() if every and kind.traits.supports(threat)]
        others = [
            _configured(kind, threat) for kind in kinds if math.isfinite(threat.epsilon) or not kind.traits.bounded
        ]
        self.attacks: list[Attack[Any]] = []
        for attack in (*others, *self._named):
            if attack not in self.attacks:
                self.attacks.append(attack)
        if not self.attacks:
            raise QuerybenchError("No attack was named. `querybench list attacks` shows them all.")
        self._notify = notify

    @property
    def names(self) -> list[str]:
        return sorted(attack.name for attack in self.attacks)

    def check_wanted(self, named: Collection[str], *, surrogate: bool, train: bool) -> None:
        """A network that nothing uses must not pass for one that was used."""
        roles = sorted({role for attack in self.attacks for role in (*attack.traits.networks, *attack.traits.optional)})
        if unknown := sorted(set(named) - set(roles)):
            raise QuerybenchError(
                f"None of the attacks has a {unknown[0]!r}. Their roles: {', '.join(roles) or 'none'}."
            )
        if surrogate and not set(roles) & {*CLASSIFIER_ROLES, *(FROM_POOL if train else ())}:
            self._notify("None of the attacks uses the surrogate. Those that learn from one do so only with --train.")

    def fitted(self, networks: Networks) -> list[Attack[Any]]:
        """Those that have their networks, with the settings that suit the images unless they came with their own."""

        def check(attack: Attack[Any]) -> None:
            for role in attack.traits.networks:
                networks.check(role)
            for role in attack.traits.optional:
                if lack := networks.lack_of(role):
                    self._notify(f"{attack.name} runs without its {role}, and skips what needs that. {lack}")

        suited = networks.threat, networks.images.pixels.shape[1:], networks.options.counting
        return [
            each if any(each is one for one in self._given) else each.for_images(*suited) for each in self.usable(check)
        ]

    def usable(self, check: Callable[[Attack[Any]], None]) -> list[Attack[Any]]:
        """`check` raises an UnavailableError for an attack that cannot run."""
        left_out: dict[str, list[str]] = {}
        for attack in list(self.attacks):
            try:
                check(attack)
            except UnavailableError as error:
                if attack in self._named:
                    raise QuerybenchError(f"{attack.name} cannot run. {error}") from error
                left_out.setdefault(str(error), []).append(attack.name)
                self.attacks.remove(attack)
        for reason, names in left_out.items():
            self._notify(f"Left out: {', '.join(names)}. {reason}")
        if not self.attacks:
            raise QuerybenchError("None of the attacks can run on this model. The lines above say why.")
        return self.attacks


def _configured(spec: AttackSpec, threat: Threat) -> Attack[Any]:
    if isinstance(spec, Attack):
        adopt(type(spec), type(spec).__name__)
        return spec
    kind = get_attack(spec) if isinstance(spec, str) else adopt(spec, repr(spec))
    with blaming(f"Setting up {kind.name}", "Give each of its settings a default."):
        return kind.as_published("", threat)


def check_labels_suffice(attack: Attack[Any]) -> None:
    if attack.traits.access == "scores" and attack.traits.needs_scores:
        raise UnavailableError(
            "It needs scores, and the model gives only labels. Use cascade, adba, rays, hopskipjump or boundary."
        )
