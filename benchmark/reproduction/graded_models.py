"""The registered models that can take the place of one of a paper's networks, and how close each comes."""

from collections.abc import Collection
from dataclasses import dataclass

from querybench.benchmark.papers.cell import PURIFIERS
from querybench.benchmark.records.format import Grade
from querybench.models.registry import Model, all_models, get_model
from querybench.models.stand_ins import QUICK_STAND_INS
from querybench.models.training.recipe import ReplayRecipe

PUBLIC_CHECKPOINTS = {
    "pyramidnet272": ("pytorchcv:pyramidnet272_a200_bn", Grade.SAME_ARCHITECTURE),
    "wrn28": ("pytorchcv:wrn28_10", Grade.SAME_ARCHITECTURE),
    "wrn40": ("pytorchcv:wrn40_8", Grade.STAND_IN),
    **{f"resnet{depth}": (f"pytorchcv:resnet{depth}", Grade.SAME_ARCHITECTURE) for depth in (20, 56, 110, 1202)},
    "preresnet110": ("pytorchcv:preresnet110", Grade.SAME_ARCHITECTURE),
    "resnext29_16x64d": ("pytorchcv:resnext29_16x64d", Grade.SAME_ARCHITECTURE),
    "densenet100": ("pytorchcv:densenet100_k12_bc", Grade.SAME_ARCHITECTURE),
    "comdefend": ("comdefend_resnet50", Grade.SAME_ARCHITECTURE),
    "densenet190": ("pytorchcv:densenet190_k40_bc", Grade.SAME_ARCHITECTURE),
}


@dataclass(frozen=True)
class GradedModel:
    model: Model
    grade: Grade

    @property
    def obtainable(self) -> bool:
        return self.model.weights.obtainable()


def best_obtainable(choices: list[GradedModel]) -> GradedModel:
    """The first that is on disk or can be downloaded, or else the one that can be trained."""
    return next((choice for choice in choices if choice.obtainable), choices[-1])


def soonest_comparable(network: str, dataset: str, unreachable: Collection[str] = ()) -> GradedModel:
    """What is no stand-in and needs no training, or else what needs the least. Those `unreachable` did not download."""
    choices = [each for each in paper_models(network, dataset) if each.model.name not in unreachable]
    if ready := [each for each in choices if each.obtainable and each.grade is not Grade.STAND_IN]:
        return ready[0]
    names = (f"brief_{network}_{dataset}.bundled", f"brief_{network}_{dataset}", f"{network}_{dataset}")
    return GradedModel(next(all_models()[name] for name in names if name in all_models()), Grade.SAME_ARCHITECTURE)


def quick_models(network: str, dataset: str) -> list[GradedModel]:
    name = f"{QUICK_STAND_INS.get(network, f'quick_{network}')}_{dataset}"
    # The untrained Simulator needs no file, and nothing for TinyImageNet is bundled.
    return [GradedModel(all_models().get(f"{name}.bundled") or get_model(name), Grade.STAND_IN)]


def paper_models(network: str, dataset: str) -> list[GradedModel]:
    models, own = all_models(), get_model(f"{network}_{dataset}")

    def graded(name: str, best: Grade) -> list[GradedModel]:
        model = models.get(name)
        return [GradedModel(model, Grade.STAND_IN if model.weights.shortfall() else best)] if model else []

    choices = graded(f"{own.name}.authors", Grade.ORIGINAL)
    if any(choice.obtainable and choice.grade is Grade.ORIGINAL for choice in choices):
        return choices
    name, grade = PUBLIC_CHECKPOINTS.get(network, ("", Grade.STAND_IN))
    choices += graded(f"{name}_{dataset}", grade)
    # The published recipe's weights go before a short one's.
    for name in (own.name, f"brief_{own.name}.bundled", f"brief_{own.name}"):
        found = graded(name, Grade.SAME_ARCHITECTURE)
        choices += [each for each in found if each.model is own or each.obtainable]
    return sorted(choices, key=_preference)


def mixed_models(network: str, dataset: str) -> list[GradedModel]:
    """The paper's that need no training, and then the small stand-in."""
    papers = paper_models(network, dataset)
    if network.startswith(tuple(f"{purifier}_" for purifier in PURIFIERS)):
        return papers  # Another backbone has no stand-in.
    recipe = getattr(papers[-1].model.weights, "recipe", None)
    # Replay's stand-in would take as long to train, and would be stolen from another target than the cell's.
    if isinstance(recipe, ReplayRecipe) and best_obtainable(paper_models(recipe.pool[0], dataset)).obtainable:
        return papers
    return [*(each for each in papers if each.obtainable), *quick_models(network, dataset)]


def _preference(choice: GradedModel) -> tuple[int, bool, bool]:
    weights = choice.model.weights
    return choice.grade.rank, weights.shortfall() is not None, not weights.on_disk()
