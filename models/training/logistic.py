"""Fits the logistic regression of Azure ML's MNIST tutorial, with scikit-learn."""

import torch

from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.training.loop import TrainStep
from querybench.models.training.recipe import LogisticRecipe
from querybench.models.training.trainer import TrainingSetup


def logistic_step(recipe: LogisticRecipe, setup: TrainingSetup) -> TrainStep:
    try:
        from sklearn.linear_model import LogisticRegression
        from sklearn.multiclass import OneVsRestClassifier
    except ImportError as error:
        raise QuerybenchError("Fitting this model needs scikit-learn. Run `pip install scikit-learn`.") from error

    def fit_at_once(step: int) -> float:
        pixels = to_unit_range(setup.images.pixels).flatten(1).cpu().numpy()
        labels = setup.images.labels.cpu().numpy()
        binary = LogisticRegression(C=recipe.inverse_penalty, solver="liblinear", random_state=recipe.seed)
        fitted = OneVsRestClassifier(binary).fit(pixels, labels)
        weights = {
            "linear.weight": torch.cat([torch.tensor(each.coef_) for each in fitted.estimators_]),
            "linear.bias": torch.cat([torch.tensor(each.intercept_) for each in fitted.estimators_]),
        }
        setup.student.network.load_state_dict(weights)
        return float(1 - fitted.score(pixels, labels))

    unused = torch.optim.SGD(setup.student.parameters())
    return TrainStep(optimiser=unused, backward_at=fit_at_once, learning_rate_at=lambda _: 0)
