"""Puts a caller's module into evaluation mode on a device, and gives it back as it came."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from inspect import signature
from itertools import chain

import torch
from torch import nn


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[None]:
    home = next((tensor.device for tensor in chain(module.parameters(), module.buffers())), device)
    # A frozen TorchScript module has no mode.
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}
    try:
        _switch(module, False)
        module.to(device)
        yield
    finally:
        _switch(module, modes.get(module, False))
        for part, training in modes.items():
            part.training = training
        module.to(home)


def _switch(module: nn.Module, training: bool) -> None:
    """In some toolkits `train` starts a training run, and PyTorch's own would call it on each part."""
    if all(map(_has_switch, module.modules())):
        with suppress(NotImplementedError):  # A program from torch.export refuses to change its mode.
            module.train() if training else module.eval()
            return
    if hasattr(module, "training"):
        module.training = training
    for part in module.children():
        _switch(part, training)


def _has_switch(module: nn.Module) -> bool:
    if getattr(module.train, "__func__", None) is nn.Module.train:
        return True
    parameters = list(signature(module.train).parameters.values()) if callable(module.train) else []
    return len(parameters) == 1 and parameters[0].name == "mode" and parameters[0].default is True
