"""Folds batch norm into the convolution before it, which saves a pass over the activations."""

from collections import Counter
from copy import deepcopy
from typing import TypeVar

import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def folded(module: ModuleT) -> ModuleT:
    """A copy of a module in evaluation mode that computes the same function, but for rounding."""
    copy = deepcopy(module)
    _fold(copy)
    return copy


def _fold(module: nn.Module) -> None:
    if getattr(module, "random_weights", False):
        return
    try:
        calls = [node for node in fx.Tracer().trace(module).nodes if node.op == "call_module"]
    except Exception:  # A forward pass that looks at its input cannot be traced, and can raise anything.
        for child in module.children():
            _fold(child)
        return
    uses = Counter(node.target for node in calls)
    single = {node: module.get_submodule(str(node.target)) for node in calls if uses[node.target] == 1}
    for node, norm in single.items():
        # Subclasses, such as timm's norm with an activation, compute something else.
        if type(norm) is nn.BatchNorm2d and norm.track_running_stats:
            (source,) = node.all_input_nodes
            if type(convolution := single.get(source)) is nn.Conv2d and len(source.users) == 1:
                fused = fuse_conv_bn_eval(convolution, norm).to(memory_format=torch.channels_last)
                module.set_submodule(str(source.target), fused)
                module.set_submodule(str(node.target), nn.Identity().eval())
