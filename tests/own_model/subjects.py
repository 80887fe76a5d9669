"""The steps before an attack, on their own."""

from contextlib import ExitStack

import torch

from querybench.benchmark.own_model.examination import examine
from querybench.benchmark.own_model.opening import open_model
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.subject import choose_subject
from querybench.benchmark.own_model.target import OwnModel
from querybench.models.user.sources import open_data


def examined(model, data, **options):
    chosen, cpu = Options(**options), torch.device("cpu")
    target = OwnModel(open_model(model, cpu, ExitStack(), chosen), cpu, chosen)
    examine(target, open_data(data, chosen.images))
    return target


def subject_of(model, data, **options):
    target = model if isinstance(model, OwnModel) else examined(model, data, **options)
    return choose_subject(target, target, open_data(data, 100), Options(**options))
