"""Compiles a user's module, if that is sure to be the same function. The module itself is never changed."""

from copy import copy
from dataclasses import replace

import torch
from torch import nn

from querybench.benchmark.own_model.target import OwnModel
from querybench.methods.targets.compiling import compile_module, compiled_target
from querybench.methods.targets.purity import is_pure
from querybench.methods.targets.target import Local, Target
from querybench.models.datasets.images import Images, to_unit_range
from querybench.models.user.code import blaming

CHECKED_IMAGES = 16


def compiled_form(model: OwnModel, screened: Images) -> Target:
    """Or else the model as it is."""
    opened, (questions, answers) = model.opened, model.examined
    module, meter = opened.call, model.meter
    if not isinstance(module, nn.Module) or model.device.type != "cpu" or opened.dtype != torch.float32:
        return model
    if opened.registered:
        return compiled_target(
            Local(module, pass_size=model.pass_size, meter=meter), questions, opened.ingredient.checksum
        )
    if model.randomised or model.feels_the_batch:
        return model
    example = questions[: min(2, model.pass_size or 2)]
    with meter.showing(len(example)), blaming(f"Asking {opened.ingredient.name}"):
        if not is_pure(module, example):
            return model
    with meter.showing(2 + len(questions) + 1):
        # A trace fixes a loop or a branch on the number of images, so it gets no more than it was checked on.
        if not (compiled := compile_module(module, questions, answers, largest_pass=len(questions))):
            return model
    faster = copy(model)
    faster.opened, faster.runtime, faster.as_given = replace(opened, call=compiled), "onnxruntime", model
    checked = screened[:CHECKED_IMAGES]
    return faster if torch.equal(faster(to_unit_range(checked.pixels)).argmax(1), checked.labels) else model
