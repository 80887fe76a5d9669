"""The head that the Prototype Conformity Loss trains: two linear layers, with no activation between them."""

import re

from torch import nn


def with_prototype_head(network: nn.Module, *, hidden: int = 1_024) -> nn.Module:
    classes, features = network.get_parameter("fc.weight").shape
    network.fc = nn.Sequential(nn.Linear(features, hidden), nn.Linear(hidden, classes))
    return network


def prototype_key(key: str) -> str:
    return re.sub(r"^fc(f?)\.", lambda match: "fc.1." if match[1] else "fc.0.", key)
