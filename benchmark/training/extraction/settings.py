"""The settings of DaST that `querybench train --set` changes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, get_type_hints

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from querybench.models.errors import QuerybenchError, unknown_name
from querybench.models.training.recipe import SubstituteRecipe
from querybench.models.training.trainer import Training

SETTABLE = (
    *("distance", "probability_weight", "control_weight", "control_threshold", "control_label"),
    *("generator_rate", "substitute_rate", "selection", "generator", "batch_size"),
)
# A batch has equally many images from each of the generator's ten branches, and batch norm needs two.
BOUNDED = {float: Annotated[FiniteFloat, Field(ge=0)], int: Annotated[int, Field(ge=20, le=5_000, multiple_of=10)]}


def with_settings(training: Training, settings: Sequence[str]) -> Training:
    """Each setting is NAME=VALUE."""
    if settings and not isinstance(training.weights.recipe, SubstituteRecipe):
        raise QuerybenchError(f"{training.model.name} is not a DaST substitute. Leave out --set.")
    recipe = replace(training.weights.recipe, **dict(map(_parse, settings)))
    return replace(training, weights=replace(training.weights, recipe=recipe))


def _parse(setting: str) -> tuple[str, Any]:
    name, _, text = (part.strip().lower() for part in setting.partition("="))
    if name not in SETTABLE:
        raise unknown_name("setting", name, SETTABLE, f"--set takes NAME=VALUE for {', '.join(SETTABLE)}.")
    kind = get_type_hints(SubstituteRecipe)[name]
    try:
        return name, TypeAdapter(BOUNDED.get(kind, kind)).validate_strings(text)
    except ValidationError as error:
        raise QuerybenchError(f"{name} cannot be {text!r}. {error.errors()[0]['msg']}.") from error
