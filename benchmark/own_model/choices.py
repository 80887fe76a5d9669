"""Reads the threat and the attacks from what the user typed."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast, get_args

from querybench.benchmark.own_model.learning import FROM_POOL
from querybench.benchmark.own_model.networks import CLASSIFIER_ROLES, Networks
from querybench.methods.attack import Attack
from querybench.methods.registry import adopt, all_attacks, get_attack
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON, Goal, Norm
from querybench.models.errors import QuerybenchError, UnavailableError
from querybench.models.user.code import blaming

AttackSpec = str | type[Attack[Any]] | Attack[Any]

EVERY, NO_RADIUS = "all", "none"
LARGEST_LINF_RADIUS = 32 / 255  # in common use; the smallest in ℓ₂ is 36/255


def read_threat(norm: str, eps: float | str | None, *, targeted: bool, force: bool) -> Threat:
    norm = {"inf": "linf", "2": "l2"}.get(str(norm).lower(), str(norm).lower())
    if norm not in get_args(Norm):
        raise QuerybenchError(f"There is no norm {norm!r}. Use linf or l2.")
    goal: Goal = "targeted" if targeted else "untargeted"
    if str(eps).strip().lower() == NO_RADIUS and eps is not None:
        return Threat(cast(Norm, norm), goal)
    try:
        above, slash, below = str(PUBLISHED_EPSILON[cast(Norm, norm)] if eps is None else eps).partition("/")
        epsilon = float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError) as error:
        raise QuerybenchError(f"ε cannot be {eps!r}. Write a number or a fraction, as in 0.03 or 8/255.") from error
    threat = Threat(cast(Norm, norm), goal, epsilon)
    if epsilon == float("inf") or (norm == "linf" and epsilon == 1):
        raise QuerybenchError(f"Pixels run from 0 to 1, so ε = {eps} allows any image. Did you mean 1/255?")
    if norm == "l2" and epsilon <= LARGEST_LINF_RADIUS and not force:
        raise QuerybenchError(
            f"ε = {eps} is the size of an ℓ∞ radius. In ℓ₂ it is shared among all pixels, and usual values are "
            "0.5 to 5. Did you mean --norm linf? If not, pass --force."
        )
    return threat


class Choice:
    """The attacks to run. One that was named must be able to; of `all`, those that cannot are left out."""

    def __init__(self, asked: AttackSpec | Sequence[AttackSpec], threat: Threat, notify: Callable[[str], None]) -> None:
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
        self._attacks: list[Attack[Any]] = []
        for attack in (*others, *self._named):
            self._attacks += [] if attack in self._attacks else [attack]
        if not self._attacks:
            raise QuerybenchError("No attack was named. `querybench list attacks` shows them all.")
        self._notify = notify

    @property
    def names(self) -> list[str]:
        return sorted(attack.name for attack in self._attacks)

    def check_wanted(self, named: Collection[str], *, surrogate: bool, train: bool) -> None:
        """A network that nothing uses must not pass for one that was used."""
        roles = sorted(
            {role for attack in self._attacks for role in (*attack.traits.networks, *attack.traits.optional)}
        )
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
        for attack in list(self._attacks):
            try:
                check(attack)
            except UnavailableError as error:
                if attack in self._named:
                    raise QuerybenchError(f"{attack.name} cannot run. {error}") from error
                left_out.setdefault(str(error), []).append(attack.name)
                self._attacks.remove(attack)
        for reason, names in left_out.items():
            self._notify(f"Left out: {', '.join(names)}. {reason}")
        if not self._attacks:
            raise QuerybenchError("None of the attacks can run on this model. The lines above say why.")
        return self._attacks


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
