"""AlexNet and VGG at CIFAR size: convolutions down to one pixel, and a single linear layer."""

from collections import OrderedDict

from torch import nn
from torchvision.models.vgg import cfgs, make_layers

VGG19 = tuple(cfgs["E"])


def _with_head(features: nn.Module, width: int, classes: int) -> nn.Module:
    return nn.Sequential(OrderedDict(features=features, flatten=nn.Flatten(), classifier=nn.Linear(width, classes)))


def vgg(classes: int, *, layers: tuple[int | str, ...]) -> nn.Module:
    """`layers` holds the widths of the convolutions, and an "M" for each of the five poolings."""
    last_width = [layer for layer in layers if isinstance(layer, int)][-1]
    return _with_head(make_layers(list(layers), batch_norm=True), last_width, classes)


def alexnet(classes: int, *, widths: tuple[int, ...] = (64, 192, 384, 256, 256)) -> nn.Module:
    first, second, third, fourth, fifth = widths
    features = nn.Sequential(
        *(nn.Conv2d(3, first, 11, 4, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(first, second, 5, 1, 2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(second, third, 3, 1, 1), nn.ReLU()),
        *(nn.Conv2d(third, fourth, 3, 1, 1), nn.ReLU()),
        *(nn.Conv2d(fourth, fifth, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)),
    )
    return _with_head(features, fifth, classes)
