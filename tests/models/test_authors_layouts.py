"""Our networks have the keys and shapes of the authors' checkpoints, and compute the same function.

The expected outputs are those of the authors' networks, filled with the values of `fill`.
"""

import gzip
import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from querybench.models.registry import get_model

LAYOUTS = json.loads(gzip.decompress(Path(__file__).with_name("authors_layouts.json.gz").read_bytes()))
INPUT = torch.from_numpy(np.random.RandomState(0).rand(2, 3, 32, 32))


def fill(key, shape):
    random = np.random.RandomState(zlib.crc32(key.encode()))
    if len(shape) >= 2:
        return torch.from_numpy(random.standard_normal(shape) / math.sqrt(math.prod(shape[1:])))
    if key.endswith(("weight", "running_var")):
        return torch.from_numpy(random.uniform(0.8, 1.2, shape))
    return torch.from_numpy(0.05 * random.standard_normal(shape))


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_network_reproduces_the_authors_outputs(name):
    shapes = {key: shape for key, shape in LAYOUTS[name]["shapes"].items() if not key.startswith("auxiliary_head")}
    network = get_model(f"{name}_cifar10.authors").build().double().eval()
    network.load_state_dict({key: fill(key, shape) for key, shape in shapes.items()})
    with torch.no_grad():
        np.testing.assert_allclose(network(INPUT), LAYOUTS[name]["outputs"], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("name", "folder"), [("gdas", "gdas"), ("resnet110", "resnet-110")])
def test_a_file_in_the_authors_format_loads_behind_its_preprocessing(name, folder, tmp_path):
    path = tmp_path / f"weights/authors/train_pytorch_model/real_image_model/CIFAR-10-pretrained/{folder}"
    path.mkdir(parents=True)
    tensors = {f"module.{key}": fill(key, shape).float() for key, shape in LAYOUTS[name]["shapes"].items()}
    torch.save({"epoch": 1, "state_dict": tensors}, path / "checkpoint.pth.tar", _use_new_zipfile_serialization=False)

    model = get_model(f"{name}_cifar10.authors")
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (model.preprocessing.mean, model.preprocessing.std))
    expected = np.array(LAYOUTS[name]["outputs"])
    outputs = model.load().classifier(INPUT.float() * std + mean)
    np.testing.assert_allclose(outputs, expected, atol=1e-4 * np.abs(expected).max())
