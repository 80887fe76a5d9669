"""A linear target on tiny images, on which any attack runs in moments, with no rounding that varies by batch."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from querybench.benchmark.engine.job import Job, wanted_classes
from querybench.benchmark.records.format import Outcome
from querybench.methods.attack import Attack
from querybench.methods.registry import get_attack
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import Goal, Norm
from querybench.models.datasets.images import Images

SHAPE = (3, 5, 5)
EPSILON = {"l2": 1.0, "linf": 0.12}


class Linear(nn.Module):
    """Its output does not depend on the batch, as it uses no matrix product. It counts the images it sees."""

    randomised = False

    def __init__(self, classes: int = 3, seed: int = 0, scale: float = 1.0) -> None:
        super().__init__()
        weight = scale * torch.randn(classes, *SHAPE, generator=torch.Generator().manual_seed(seed))
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.seen = 0

    def forward(self, pixels: Tensor) -> Tensor:
        self.seen += len(pixels)
        return ((pixels[:, None] - 0.5) * self.weight).flatten(2).sum(-1)


class PixelMap(nn.Module):
    """Stands in for an auto-encoder. It predicts `scale` times a fixed pattern until it is fine-tuned."""

    def __init__(self, scale: float = 0.0) -> None:
        super().__init__()
        self.offset = nn.Parameter(Linear(1, seed=5, scale=scale).weight[0], requires_grad=False)
        self.slope = nn.Parameter(torch.zeros(SHAPE), requires_grad=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.offset + self.slope * pixels


def images_for(classifier: nn.Module, count: int, seed: int = 1) -> Images:
    # A fifth of the pixels sit at 0 or 1, where a missing clip shows.
    pixels = (1.25 * torch.rand(count, *SHAPE, generator=torch.Generator().manual_seed(seed)) - 0.125).clamp(0, 1)
    return Images(pixels, classifier(pixels).argmax(1), 100 + torch.arange(count))


def make_job(
    attack: str | Attack[Any],
    norm: Norm = "l2",
    goal: Goal = "untargeted",
    *,
    classifier: Linear | None = None,
    count: int = 12,
    epsilon: float | None = None,
    knows_the_target: bool = False,
    suited: bool = False,
    **changes: Any,
) -> Job:
    classifier = classifier or Linear()
    twin = deepcopy(classifier)  # A substitute is of use only if it resembles the target.
    threat = Threat(norm, goal, epsilon or EPSILON[norm] * (5 if attack == "gls" else 1))  # Its few changes are large.
    if isinstance(attack, str):
        kind = get_attack(attack)
        attack = kind.suited_to(threat, SHAPE) if suited else kind.as_published("", threat)
    images, pool = images_for(classifier, count), images_for(classifier, 200, seed=2)
    classes = classifier(pool.pixels[:1]).shape[1]
    wanted = wanted_classes(images.labels, classes) if threat.targeted else ()
    own = {"autoencoder": PixelMap(), "substitute": twin, "dast_substitute": twin, "replay_substitute": twin}
    defaults: dict[str, Any] = {
        "images": images,
        "target": Local(classifier, randomised=classifier.randomised),
        # Enough for most images. Where most steps are free, a large budget only costs time.
        "budget": 1500 if goal in attack.traits.starts_adversarial else 60 if hasattr(attack, "warm_up") else 400,
        "counting": "paper",
        "networks": {
            role: own.get(role, twin if knows_the_target else Linear(classes, seed=9))
            for role in attack.traits.networks
        },
        "starts": torch.stack([pool.pixels[pool.labels == each][0] for each in wanted]) if threat.targeted else None,
    }
    return Job(attack=attack, threat=threat, classes=classes, **defaults | changes)


def by_image(outcomes: list[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: outcome.image)
