"""What is particular to the public networks, on files that the tests write."""

import os
import subprocess
import sys

import torch
from torch import nn

from querybench.methods.targets.compiling import Compiled, fastest
from querybench.models.architectures.resnet import PaddingShortcut
from querybench.models.defences.noise_injection import NoiseInjected
from querybench.models.folding import folded
from querybench.models.registry import get_model
from querybench.models.zoo.dziedzic import dziedzic_key

IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def generators(seeds):
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def test_injected_noise_has_the_learnt_share_of_the_weights_spread():
    layer = nn.Linear(1, 4000, bias=False)
    with torch.no_grad():
        noise = NoiseInjected(nn.Sequential(layer))(torch.ones(1, 1), generators([0])) - layer.weight.T
        assert abs(noise.std() / layer.weight.std() - 0.25) < 0.01


@torch.no_grad()
def test_injected_noise_is_each_images_own_and_survives_folding_and_compiling():
    network = get_model("pni_resnet20_cifar10.dziedzic").untrained().eval()
    together = network(IMAGES, generators([1, 2, 3]))
    assert fastest(folded(network), IMAGES[:1])(IMAGES[2:], generators([3])).equal(together[2:])
    assert not network(IMAGES[2:], generators([4])).equal(together[2:])


def test_dziedzics_resnets_append_their_zero_channels_and_have_other_names():
    assert PaddingShortcut(1, 3, centred=False)(torch.ones(1, 1, 2, 2)).flatten().tolist() == [1, 0, 0]
    assert dziedzic_key("stage_2.0.bn_b.bias") == "layer2.0.bn2.bias"


def test_both_halves_of_the_codec_are_compiled():
    compiled = fastest(get_model("codec_cifar10.comdefend").untrained().eval(), IMAGES[:1]).network
    assert isinstance(compiled.encoder, Compiled)
    assert isinstance(compiled.decoder, Compiled)


def test_onnxruntime_stores_no_id_of_the_machine(tmp_path):
    program = """
import contextlib, torch
from querybench.models.onnx_session import open_session
with contextlib.suppress(Exception):
    open_session(b"no model", torch.device("cpu"))
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_", "CI"))}
    subprocess.run([sys.executable, "-c", program], env=plain | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("deviceid"))
