"""Runs the tests on the attacks that a user names."""

import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from querybench.methods.attack import Attack
from querybench.methods.registry import get_attack


def forms_of(attack: type[Attack[Any]]) -> list[tuple[str, str, str]]:
    return list(product([attack.name], attack.traits.norms, attack.traits.goals))


@dataclass(eq=False)
class _Forms:
    forms: list[tuple[str, str, str]]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        metafunc.parametrize("form", self.forms, ids="-".join)


def check_attacks(names: list[str]) -> int:
    """Returns pytest's exit status."""
    forms, checks = (
        [form for name in names for form in forms_of(get_attack(name))],
        Path(__file__).with_name("checks.py"),
    )
    # The user's own pytest settings are for their own tests.
    alone = ["-c", os.devnull, f"--rootdir={checks.parent}", "--noconftest", "-p", "no:cacheprovider"]
    return pytest.main([str(checks), *alone, "--import-mode=importlib", "-q", "--tb=short"], [_Forms(forms)])
