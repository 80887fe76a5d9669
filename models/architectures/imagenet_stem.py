"""torchvision's networks as the Simulator Attack's authors use them on TinyImageNet, with the ImageNet stem."""

import re
from collections import OrderedDict

from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet
from torchvision.models.vgg import cfgs, make_layers

VGG_LAYERS = {11: cfgs["A"], 13: cfgs["B"], 16: cfgs["D"], 19: cfgs["E"]}


def vgg(classes: int, *, depth: int, batch_norm: bool) -> nn.Module:
    """There is no adaptive pooling, so the head takes the 2 × 2 features of a 64 × 64 image."""
    hidden = [layer for inputs in (2_048, 4_096) for layer in (nn.Linear(inputs, 4_096), nn.ReLU(), nn.Dropout())]
    head = nn.Sequential(*hidden, nn.Linear(4_096, classes))
    features = make_layers(VGG_LAYERS[depth], batch_norm)
    return nn.Sequential(OrderedDict(features=features, flatten=nn.Flatten(), classifier=head))


def resnext101(classes: int, *, cardinality: int) -> nn.Module:
    network: nn.Module = ResNet(Bottleneck, [3, 4, 23, 3], classes, groups=cardinality, width_per_group=4)
    return network


RESNEXT_STEM_AND_HEAD = {"features.0": "conv1", "features.1": "bn1", "last_linear": "fc"}
RESNEXT_BLOCK = {
    "0.0.0": "conv1",
    "0.0.1": "bn1",
    "0.0.3": "conv2",
    "0.0.4": "bn2",
    "0.1": "conv3",
    "0.2": "bn3",
    "1.0": "downsample.0",
    "1.1": "downsample.1",
}


def resnext101_key(key: str) -> str:
    """The authors' layers are known by their position alone."""
    layer, _, tensor = key.rpartition(".")
    if block := re.fullmatch(r"features\.([4-7])\.(\d+)\.0\.(.+)", layer):
        return f"layer{int(block[1]) - 3}.{block[2]}.{RESNEXT_BLOCK.get(block[3], block[3])}.{tensor}"
    return f"{RESNEXT_STEM_AND_HEAD.get(layer, layer)}.{tensor}"
