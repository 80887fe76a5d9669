"""The surrogates that a user's model gets if the user names none."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional

from querybench.benchmark.engine.plan import Described
from querybench.benchmark.own_model.opening import open_model
from querybench.benchmark.own_model.sample import near_chance
from querybench.benchmark.own_model.target import OwnModel
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.errors import UnavailableError

_CIFAR = ("resnet8", "wrn16", "gdas4", "pyramidnet11")
# By channels and classes. The first of each is the best.
STOCK = {
    (3, 10): [f"{network}_cifar10.bundled" for network in _CIFAR],
    (3, 100): [f"{network}_cifar100.bundled" for network in _CIFAR],
    (3, 200): [f"{network}_tinyimagenet" for network in _CIFAR],
    (1, 10): ["quick_large_mnist.bundled", "quick_medium_mnist.bundled"],
    (3, 1_000): ["timm:resnet18.tv_in1k", "timm:mobilenetv2_100.ra_in1k", "timm:densenet121.tv_in1k"],
}
CHECKED_IMAGES = 32
SAME_ANSWERS = 0.999  # the cosine of two networks' centred logits; trained apart, they come nowhere near it
SURE, FEWEST_CLOSE_CALLS = 0.9, 4  # A close call is one whose likeliest class has a smaller probability.


class Resized(nn.Module):
    def __init__(self, network: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self._size = network, size

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.network(functional.interpolate(pixels, self._size, mode="bilinear", antialias=True))
        return logits


def stock_surrogates(
    model: OwnModel, images: Images, barred: Collection[str], cleanup: ExitStack
) -> Iterator[Described]:
    """Those that can be had, if they know the classes of `images`. One that answers as the target does is left out."""
    (channels, *size), checked = model.sizing.shape, False
    for name in STOCK.get((channels, model.reading.classes), ()):
        if name in barred:
            continue
        try:
            opened = open_model(name, model.device, cleanup)
        except UnavailableError:
            continue
        assert isinstance(opened.call, nn.Module)
        network = Resized(opened.call, opened.size) if opened.size and list(opened.size) != size else opened.call
        if not checked and not (checked := _knows_the_classes(network, model, images)):
            return
        if opened.ingredient.checksum != model.opened.ingredient.checksum and not _answers_alike(network, model):
            yield Described(network, opened.ingredient)


@torch.no_grad()
def _knows_the_classes(network: nn.Module, model: OwnModel, images: Images) -> bool:
    """Colour images in ten classes need not be CIFAR-10."""
    images = images[:CHECKED_IMAGES].to(model.device)
    predicted = network(to_unit_range(images.pixels)).argmax(1).tolist()
    return not near_chance(predicted, images.labels.tolist(), model.reading.classes)


@torch.no_grad()
def _answers_alike(network: nn.Module, model: OwnModel) -> bool:
    """The same weights may have come as a file, a module or a service."""
    questions, answers, logits = model.examined
    if model.reading.kind == "labels" or (answers == 0).any():  # The scores are missing, rounded or cut short.
        return _decides_alike(network(questions), logits)
    ours, theirs = ((each - each.mean(1, keepdim=True)).flatten() for each in (network(questions[-4:]), logits[-4:]))
    return bool(torch.cosine_similarity(ours, theirs, 0) > SAME_ANSWERS)


def _decides_alike(ours: Tensor, theirs: Tensor) -> bool:
    """On every question, of which some must be close calls: any two good networks agree on the easy ones."""
    chosen = theirs.gather(1, ours.argmax(1, keepdim=True))[:, 0]
    agreed = (chosen == theirs.amax(1)) & (chosen > theirs.amin(1))
    return bool(agreed.all() and (ours.softmax(1).amax(1) < SURE).sum() >= FEWEST_CLOSE_CALLS)
