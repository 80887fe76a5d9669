"""Says where a model's weights came from, and what they cost."""

from dataclasses import asdict, astuple

from pydantic_core import to_jsonable_python

from querybench.benchmark.records.format import Grade, Ingredient
from querybench.models.registry import LoadedModel, get_model
from querybench.models.training.trained_weights import Bundled, Trained
from querybench.models.weights import Untrained


def describe_model(loaded: LoadedModel, grade: Grade) -> Ingredient:
    model = loaded.model
    chosen = "chosen on test data" if loaded.history and loaded.history.chosen_on_test_data else None
    return Ingredient(
        name=model.name,
        grade=grade,
        checksum=loaded.checksum,
        preprocessing=to_jsonable_python(asdict(model.preprocessing)),
        title=", ".join(filter(None, (model.title, model.weights.shortfall(), chosen))),
        source=model.weights.source,
        clean_accuracy=loaded.clean_accuracy,
        history=loaded.history,
        preparation=describe_training(loaded),
    )


def describe_training(loaded: LoadedModel) -> str | None:
    """None for weights that were trained elsewhere."""
    model = loaded.model
    if isinstance(model.weights, Untrained):
        return "no training"
    weights = get_model(model.weights.name).weights if isinstance(model.weights, Bundled) else model.weights
    if not loaded.steps or not isinstance(weights, Trained):
        return None
    passes, pool = loaded.steps * sum(astuple(weights.recipe.workload)), ", ".join(weights.recipe.pool)
    return f"{float(f'{passes:.2g}'):,.0f} passes" + (f", learning from {pool}" if pool else "")
