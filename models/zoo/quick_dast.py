"""DaST at a small cost: briefly trained MNIST networks, and substitutes from the slim generator.

On CIFAR-10 the VGG-5 stands in for the target, and the ResNet-8 for the baseline.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from querybench.models.architectures.resnet import cifar_resnet
from querybench.models.classifier import NO_PREPROCESSING, Preprocessing
from querybench.models.datasets.mnist import MNIST
from querybench.models.registry import register_model, registered
from querybench.models.training.recipe import LogisticRecipe, Recipe, SubstituteRecipe
from querybench.models.training.trained_weights import Trained
from querybench.models.zoo.dast_paper import METHODS, MNIST_RECIPE, NETWORKS, SUBSTITUTES, seed_of
from querybench.models.zoo.quick import CLASSIFIERS, register_small

# The bundled digits are the first of the training set.
BRIEF = replace(MNIST_RECIPE, epochs=4, held_out=MNIST.bundled, stored_as_half=True)
RECIPES: dict[str, Recipe] = {"medium": BRIEF, "large": BRIEF, "azure": LogisticRecipe(held_out=MNIST.bundled)}
CIFAR_STAND_INS: dict[str, tuple[str, Callable[[int], nn.Module]]] = {
    "vgg13": CLASSIFIERS["vgg5"][:2],
    "resnet18": ("ResNet-8, half width", partial(cifar_resnet, depth=8, width=8, stem_stride=2)),
    "resnet50": ("ResNet-8", partial(cifar_resnet, depth=8, width=16, stem_stride=2)),
}
CENTRED = Preprocessing(mean=(0.5,), std=(0.25,))  # The dataset's own constants would be knowledge of real images.
SUBSTITUTE_RECIPE = SubstituteRecipe(
    access="scores",
    steps=4_000,
    batch_size=50,
    generator="slim",
    substitute_rate=1e-3,
    generator_rate=3e-4,
    assessed_images=100,
    stored_as_half=True,
)

for network, recipe in RECIPES.items():
    title, dataset, build = NETWORKS[network]
    register_small(f"quick_{network}", title, dataset, build, recipe, NO_PREPROCESSING, seed_of(f"quick_{network}"))

for method, network, target in SUBSTITUTES:
    title, dataset, build = NETWORKS[network]
    if dataset is not MNIST:
        title, for_classes = CIFAR_STAND_INS[network]
        build = partial(for_classes, dataset.classes)
    name = f"quick_{method}_{network}_vs_{target}"
    register_small(
        name,
        f"{title}, by {METHODS[method]} with the slim generator",
        dataset,
        build,
        replace(
            SUBSTITUTE_RECIPE,
            steps=4_000 if dataset is MNIST else 2_000,
            pool=(f"quick_{target}" if dataset is MNIST else "vgg5",),
            access="scores" if method == "dast_p" else "labels",
        ),
        NO_PREPROCESSING if dataset is MNIST else CENTRED,
        seed_of(name),
    )

# For the replication: the 2 million queries in which the paper says that DaST converges against the Azure model.
CONVERGED = replace(SUBSTITUTE_RECIPE, steps=40_000, pool=("dast_azure",), stored_as_half=False)
for training, seed, generator_rate in [
    *((f"seed{seed}", seed, CONVERGED.generator_rate) for seed in (1, 2, 3)),
    ("frozen", 1, 0),
]:
    papers = registered("dast_p_large_vs_azure_mnist")
    name = f"{papers.name}.slim_{training}"
    weights = Trained(name, replace(CONVERGED, generator_seed=seed, generator_rate=generator_rate))
    title = f"{papers.title} with the slim generator, {f'seed {seed}' if generator_rate else 'frozen'}"
    register_model(replace(papers, name=name, title=title, weights=weights, seed=seed))
