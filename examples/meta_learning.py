"""Measures what the small Simulators and auto-encoder have learnt, on a network and images that they never saw.

python examples/meta_learning.py
"""

from copy import deepcopy

import torch

from querybench.benchmark.estimates import mean
from querybench.methods.training.autoencoder import gradient_maps
from querybench.methods.training.query_sequences import make_tasks
from querybench.methods.training.simulator import adapted_loss, distillation_loss
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import to_unit_range
from querybench.models.registry import get_model

unseen = get_model("wrn10_cifar10.bundled").load().classifier
test_set = DATASETS["cifar10"].load("test")

recipe = get_model("small_simulator_l2_cifar10").weights.recipe
tasks = make_tasks(recipe, [unseen] * 4, test_set, 10, per_network=50, seed=0)
print(f"Loss on the held-out half of {len(tasks)} tasks, before and after the inner steps")
for name in ("simulator_l2_cifar10.bundled", "vanilla_simulator_cifar10.bundled", "random_simulator_cifar10"):
    simulator = get_model(f"small_{name}").load().classifier.requires_grad_()
    before = mean([distillation_loss(simulator, task[recipe.pairs // 2 :]).item() for task in tasks])
    after = mean([adapted_loss(deepcopy(simulator), task, recipe).item() for task in tasks])
    print(f"  {name}: {before.value:.4g}, {after.value:.4g} ({after.interval[0]:.4g} to {after.interval[1]:.4g})")

pixels = to_unit_range(test_set.pixels[:1000])
maps = gradient_maps(unseen, pixels, test_set.labels[:1000])
correct = maps.flatten(1).any(1)
pixels, maps = pixels[correct], maps[correct]
model = get_model("small_autoencoder_cifar10.bundled")
print(f"Cosine with the true gradient of {len(pixels)} images, one image at a time as in the attack")
for name, network in (("untrained", model.untrained()), ("trained", model.load().classifier)):
    with torch.no_grad():
        predicted = torch.cat([network(image[None]) for image in pixels])
    cosines = torch.cosine_similarity(predicted.flatten(1), maps.flatten(1))
    print(f"  {name}: {cosines.mean():.4f} ± {1.96 * cosines.std() / len(cosines) ** 0.5:.4f}")
