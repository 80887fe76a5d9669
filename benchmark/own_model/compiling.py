"""Compiles a user's module, if that is sure to be the same function. The module itself is never changed."""

from copy import copy
from dataclasses import replace

import torch
from torch import nn

from querybench.benchmark.own_model.target import OwnModel
from querybench.methods.targets.compiling import compile_module, fastest
from querybench.methods.targets.purity import is_pure
from querybench.methods.targets.target import Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.user.code import blaming
from querybench.models.user.outputs import labels_of

CHECKED_IMAGES = 16


def compiled_form(model: OwnModel, images: Images) -> Target:
    """Or else the model as it is."""
    opened, module = model.opened, model.opened.call
    if not isinstance(module, nn.Module) or model.device.type != "cpu" or opened.dtype != torch.float32:
        return model
    if opened.registered:
        compiled = fastest(module, model.examined.questions, opened.ingredient.checksum)
        return model if compiled is module else _running(compiled, model)
    if not (traced := _traced(module, model)):
        return model
    faster, checked = _running(traced, model), images[:CHECKED_IMAGES]
    return faster if torch.equal(labels_of(faster(to_unit_range(checked.pixels))), checked.labels) else model


def _running(compiled: nn.Module, model: OwnModel) -> OwnModel:
    faster = copy(model)
    faster.opened, faster.runtime, faster.as_given = replace(model.opened, call=compiled), "onnxruntime", model
    return faster


def _traced(module: nn.Module, model: OwnModel) -> nn.Module | None:
    """A trace is made on two images, so it is not for a model that must have another number."""
    opened, meter, (questions, answers, _) = model.opened, model.meter, model.examined
    most = min(len(questions), model.pass_size or len(questions), opened.largest_batch or len(questions))
    if model.randomised or model.feels_the_batch or most < 2 or opened.fixed_batch > 1:
        return None
    fed = model.feeding(questions)
    with meter.showing(2), blaming(f"Asking {opened.ingredient.name}"):
        if not is_pure(module, fed[:2]):
            return None
    with meter.showing(2 + len(fed) + 1):
        # A trace fixes a loop or a branch on the number of images, so it gets no more than it was checked on.
        return compile_module(module, fed, answers, largest_pass=len(fed))
