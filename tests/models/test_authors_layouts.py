"""Our networks have the keys and shapes of the authors' checkpoints, and compute the same function.

The expected outputs are those of the authors' networks, filled with the values of `fill`.
"""

import gzip
import json
import math
import zlib
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

from querybench.models.registry import all_models, get_model
from tests.doubles import authors_path

LAYOUTS = json.loads(gzip.decompress(Path(__file__).with_name("authors_layouts.json.gz").read_bytes()))
INPUT = torch.from_numpy(np.random.RandomState(0).rand(2, 3, 32, 32))


def fill(key, shape):
    random = np.random.RandomState(zlib.crc32(key.encode()))
    if len(shape) >= 2:
        return torch.from_numpy(random.standard_normal(shape) / math.sqrt(math.prod(shape[1:])))
    if key.endswith(("weight", "running_var")):
        return torch.from_numpy(random.uniform(0.8, 1.2, shape))
    return torch.from_numpy(0.05 * random.standard_normal(shape))


def authors_network(layout_name, model_name):
    model = get_model(f"{model_name}.authors")
    network, rename = model.build().double().eval(), model.weights.rename
    shapes = LAYOUTS[layout_name]["shapes"]
    network.load_state_dict({rename(key): fill(key, shape) for key, shape in shapes.items() if rename(key)})
    return network.requires_grad_(False)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "comdefend"])
def test_the_network_reproduces_the_authors_outputs(name):
    ours = {"vgg19_bn": "vgg19", "simulator_resnet34": "simulator_l2_untargeted", "pcl_resnet50": "pcl"}.get(name, name)
    ours = f"{ours.removeprefix('tiny_')}_tinyimagenet" if name.startswith("tiny_") else f"{ours}_cifar10"
    side = LAYOUTS[name]["side"]
    outputs = authors_network(name, ours)(torch.from_numpy(np.random.RandomState(0).rand(2, 3, side, side)))
    np.testing.assert_allclose(outputs[:, :10], LAYOUTS[name]["outputs"], rtol=1e-6, atol=1e-8)


def test_comdefend_without_its_noise_reproduces_the_authors_outputs():
    codec = authors_network("comdefend", "codec_cifar10")
    codec.noise = 0
    np.testing.assert_allclose(codec(INPUT).flatten(1)[:, :10], LAYOUTS["comdefend"]["outputs"], rtol=1e-6)


def test_a_purified_target_is_put_together_from_two_of_the_authors_files(tmp_path):
    files = {
        "resnet50": "real_image_model/CIFAR-10-pretrained/resnet-50/checkpoint.pth.tar",
        "comdefend": "adversarial_train/com_defend/CIFAR-10@epoch_200.pth.tar",
    }
    model = get_model("comdefend_cifar10.authors")
    for name, file in files.items():
        assert not model.weights.on_disk()
        save_authors_file(tmp_path, file, {key: fill(key, shape) for key, shape in LAYOUTS[name]["shapes"].items()})
    codec, plain = (get_model(f"{name}_cifar10.authors").load().classifier for name in ("codec", "resnet50"))

    def generators():
        return [torch.Generator().manual_seed(seed) for seed in (1, 2)]

    expected = plain(codec(INPUT.float(), generators()))
    torch.testing.assert_close(model.load().classifier(INPUT.float(), generators()), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["vgg11_bn", "resnet18", "densenet121"])
def test_a_tiny_imagenet_network_takes_all_its_convolutions_from_the_imagenet_one(name):
    model = get_model(f"{name}_tinyimagenet")
    with torch.device("meta"):
        ours, theirs = (each.build().state_dict() for each in (model, get_model(*model.weights.recipe.pool)))
    left_out = [key for key in ours if key not in theirs or ours[key].shape != theirs[key].shape]
    assert left_out
    assert all(key.startswith(("classifier.", "fc.")) for key in left_out)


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


def save_authors_file(tmp_path, name, tensors):
    path = tmp_path / "weights/authors/train_pytorch_model" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"epoch": 3, "state_dict": tensors}, path)


def test_an_authors_simulator_loads_only_for_the_setting_in_its_name(tmp_path):
    layout = LAYOUTS["simulator_resnet34"]
    save_authors_file(
        tmp_path,
        "meta_simulator/2Q_DISTILLATION@CIFAR-10@TRAIN_I_TEST_II@model_resnet34@loss_mse@dataloss_cw_l2_untargeted_attack"
        "@epoch_3@inner_lr_0.01.pth.tar",
        {f"network.{key}": fill(key, shape).float() for key, shape in layout["shapes"].items()},
    )
    outputs = get_model("simulator_l2_untargeted_cifar10.authors").load().classifier(INPUT.float())
    np.testing.assert_allclose(outputs, layout["outputs"], atol=1e-4)
    for other in ("linf_untargeted_cifar10", "l2_targeted_cifar10", "l2_untargeted_cifar100"):
        assert not get_model(f"simulator_{other}.authors").weights.on_disk()


@pytest.mark.parametrize(("ending", "pool"), [("", ""), ("@without_resnet", "_no_resnet")])
def test_the_simulators_with_and_without_resnets_are_told_apart(ending, pool, tmp_path):
    save_authors_file(
        tmp_path,
        "meta_simulator/2Q_DISTILLATION@TinyImageNet@TRAIN_I_TEST_II@model_resnet34@loss_mse"
        f"@dataloss_cw_linf_untargeted_attack@epoch_3@inner_lr_0.01{ending}.pth.tar",
        {},
    )
    present = [name for name, model in all_models().items() if name.endswith(".authors") and model.weights.on_disk()]
    assert present == [f"simulator_linf_untargeted{pool}_tinyimagenet.authors"]


def test_the_authors_autoencoder_parameters_are_taken_in_layer_order(tmp_path):
    model = get_model("autoencoder_cifar10.authors")
    numbered = [torch.full_like(parameter, number) for number, parameter in enumerate(model.build().parameters())]
    tensors = {f"net.vars.{number}": tensor for number, tensor in enumerate(numbered)} | {
        "net.vars_bn.0": torch.ones(32)
    }
    save_authors_file(tmp_path, "meta_grad_regression/CIFAR-10.pth.tar", tensors)
    assert [parameter.unique().item() for parameter in model.load().classifier.parameters()] == list(range(30))


@pytest.mark.parametrize(
    ("name", "grey"),
    [
        ("wrn28_cifar100", [0.0425, 0.0893, 0.2662]),
        ("resnet110_cifar10", [0.0425, 0.0893, 0.2662]),
        ("pyramidnet272_cifar100", [0.0348, 0.0733, 0.2044]),
        ("gdas_cifar10", [0.0349, 0.0725, 0.2039]),
        ("simulator_l2_targeted_cifar10", [0.5]),
        ("adv_train_cifar100", [0.0425, 0.0893, 0.2662]),
        ("pcl_tinyimagenet", [0.0425, 0.0893, 0.2662]),
        ("adv_train_tinyimagenet", [0.5]),
        ("resnext101_32x4d_tinyimagenet", [0.5]),
    ],
)
def test_each_network_normalises_mid_grey_as_the_authors_do(name, grey):
    preprocessing = get_model(f"{name}.authors").preprocessing
    assert (0.5 - np.array(preprocessing.mean)) / preprocessing.std == pytest.approx(grey, abs=1e-4)


def test_options_and_numpy_numbers_beside_the_weights_do_no_harm():
    model = get_model("alexnet_cifar10.authors")
    tensors = model.build().state_dict()
    torch.save(
        {"state_dict": tensors, "best_acc": np.float64(77.2), "args": Namespace(lr=0.1)}, authors_path(model.name)
    )
    torch.testing.assert_close(model.load().classifier.network.state_dict(), tensors, check_stride=False)
