"""The Simulator Attack paper's CIFAR networks with short recipes. Those of Table 5's backbone are bundled."""

from dataclasses import replace

from querybench.models.defences.feature_distillation import FeatureDistillation
from querybench.models.entries import purified_model
from querybench.models.registry import Model, register_model, registered
from querybench.models.training.recipe import BriefRecipe
from querybench.models.training.trained_weights import BrieflyTrained, Bundled
from querybench.models.zoo import defended  # noqa: F401 (it registers the plain networks and the codecs)

# For CIFAR-10 and CIFAR-100: the epochs, and the accuracy known for the network. `docs/models.md` has the sources.
NETWORKS = {
    "resnet50": ((20, 93.0), (24, 70.0)),
    "resnet110": ((30, 93.9), (30, 71.1)),
    "wrn28": ((30, 96.2), (30, 81.9)),
    "wrn40": ((30, 96.2), (30, 81.9)),
    "gdas": ((40, 97.1), (40, 81.6)),
    "pyramidnet272": ((40, 96.7), (40, 83.7)),
}
# Checksums, and the accuracies alone and behind Feature Distillation.
BUNDLED_FILES: dict[str, tuple[str, float, float]] = {}


def _register_bundled(brief: Model, title: str) -> None:
    checksum, accuracy, distilled_accuracy = BUNDLED_FILES[brief.name]
    weights = Bundled(brief.name, f"sha256:{checksum}")
    backbone = replace(brief, name=f"{brief.name}.bundled", title=title, weights=weights, clean_accuracy=accuracy)
    register_model(backbone)
    register_model(purified_model("brief_comdefend", "ComDefend", registered(f"codec_{brief.dataset}"), backbone))
    distilled = purified_model("brief_feature_distillation", "Feature Distillation", FeatureDistillation, backbone)
    register_model(replace(distilled, name=f"{distilled.name}.bundled", clean_accuracy=distilled_accuracy))


for network, recipes in NETWORKS.items():
    for dataset, (epochs, known) in zip(("cifar10", "cifar100"), recipes, strict=True):
        plain, name = registered(f"{network}_{dataset}"), f"brief_{network}_{dataset}"
        title = f"{plain.title} ({epochs} epochs of Muon; about {known:g} % is known)"
        brief = replace(plain, name=name, title=title, weights=BrieflyTrained(name, BriefRecipe(epochs=epochs), known))
        register_model(brief)
        if name in BUNDLED_FILES:
            reached = f"{BUNDLED_FILES[name][1]:.1f} % where about {known:g} % is known"
            _register_bundled(brief, f"{plain.title} ({epochs} epochs of Muon; {reached})")
