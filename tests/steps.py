"""The steps before an attack, on their own."""

from contextlib import ExitStack

import torch

from querybench.benchmark.assess.evaluation_set import choose_images
from querybench.benchmark.engine.client import Client
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.loading.forms import load_model
from querybench.benchmark.loading.probing import probe
from querybench.benchmark.loading.target import ProbedModel, RawModel
from querybench.models.data.sources import open_data

CPU = torch.device("cpu")


def probed(source, data, **options):
    spec = RunSpec.of("attack", options)
    return probe(
        RawModel.of(load_model(source, CPU, ExitStack(), spec), spec, CPU), open_data(data, spec.image_count), spec
    )


def chosen_for(source, data, **options):
    model = source if isinstance(source, ProbedModel) else probed(source, data, **options)
    client = Client(model, model.output.classes, CPU)
    return choose_images(model, client, open_data(data, 100), RunSpec.of("attack", options))
