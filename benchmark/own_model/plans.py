"""Names the experiment of an attack on a user's model."""

import inspect
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from querybench.benchmark.engine.plan import Plan, Setup
from querybench.benchmark.own_model.networks import Networks
from querybench.benchmark.records.format import CHANGED, OWN_MODEL, Grade, Ingredient
from querybench.methods.attack import Attack
from querybench.methods.registry import is_built_in
from querybench.models.storage import text_checksum
from querybench.models.user.code import code_checksums


def own_ingredient(name: str, title: str, checksum: str) -> Ingredient:
    return Ingredient(name=name, title=title, source=name, checksum=checksum, grade=Grade.STAND_IN)


def plan_of(attack: Attack[Any], setup: Setup, networks: Networks) -> Plan:
    built_in, module = is_built_in(type(attack)), inspect.getmodule(type(attack))
    if not built_in and module and (checksums := code_checksums(module)):
        name = Path(inspect.getfile(module)).name
        code = own_ingredient(name, name, checksums[0] if len(checksums) == 1 else text_checksum(*checksums))
        setup = replace(setup, ingredients=setup.ingredients | {"code": code})
    usual = not built_in or attack == attack.for_images(
        setup.threat, setup.sample.images.pixels.shape[1:], setup.protocol.counting
    )
    name = f"{OWN_MODEL}-{re.sub(r'[^A-Za-z0-9_]', '_', attack.name)[:80]}{'' if usual else CHANGED}"
    plan = setup.plan(name, attack, networks.of(attack))
    adapted = built_in and usual and attack != attack.as_published("", setup.threat)
    return replace(plan, experiment=plan.experiment.model_copy(update={"adapted": adapted}))
