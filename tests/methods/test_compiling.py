"""A compiled network is the same function, with the same bits in any batch."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from querybench.benchmark.conformance.toys import by_image, make_job
from querybench.benchmark.engine.runner import run_attack
from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.papers.catalogue import cells_by_name
from querybench.benchmark.reproduction.planning import planning
from querybench.methods.targets import compiling
from querybench.methods.targets.compiling import Compiled, fastest
from querybench.methods.targets.target import Local
from querybench.models.datasets import DATASETS
from querybench.models.datasets.samples import bundled_sample
from querybench.models.registry import get_model

PIXELS = bundled_sample(DATASETS["cifar10"]).pixels / 255


def generators():
    return [torch.Generator().manual_seed(image) for image in range(len(PIXELS))]


@pytest.mark.parametrize(
    "name", ["gdas4", "pyramidnet11", "small_pcl", "small_feature_distillation", "small_comdefend"]
)
def test_a_compiled_target_agrees_with_its_module_and_has_the_same_bits_alone(name):
    given = Local(get_model(f"{name}_cifar10.bundled").load().classifier)
    fast = compiling.compiled_target(given, PIXELS, name)
    assert (fast.runtime, fast.as_given) == ("onnxruntime", given)
    together = fast(PIXELS, generators())
    torch.testing.assert_close(together, given(PIXELS, generators()), atol=1e-4, rtol=0)
    assert torch.equal(together, fast(PIXELS, generators(), pass_size=1))


def test_an_export_is_cached_and_a_stale_one_is_not_used(monkeypatch):
    first, second = (get_model(f"{name}_cifar10.bundled").load().classifier for name in ("wrn10", "small_adv_train"))
    assert compiling.fastest(first, PIXELS, "a checksum") is not first
    monkeypatch.setattr(compiling, "_export", None)
    assert compiling.fastest(first, PIXELS, "a checksum") is not first
    assert compiling.fastest(second, PIXELS, "a checksum") is second


@pytest.mark.parametrize("attack", ["bandits", "nes", "rgf"])
def test_outcomes_on_a_real_network_depend_on_neither_the_batch_nor_the_threads(attack):
    def outcomes(**changes):
        options = RunSpec(preset="quick", device=torch.device("cpu"), out=Path(), max_queries=160, images=4, **changes)
        with planning(options, print) as planner:
            plan = planner.plan(cells_by_name()[f"table3-cifar10-linf-untargeted-{attack}-gdas"])
            return by_image(run_attack(plan.job))

    assert outcomes(batch_size=1) == outcomes(threads=2) == outcomes(batch_size=3)


def test_the_module_as_given_has_the_last_word_on_a_success():
    job = make_job("square", "linf")
    never_fooled = Local(lambda pixels: job.target(job.images.pixels[:1]).expand(len(pixels), 3))
    (outcome,) = run_attack(replace(job, images=job.images[:1], target=replace(job.target, as_given=never_fooled)))
    assert "does not fool" in outcome.rejection


def test_an_export_that_fails_prints_nothing(capfd):
    class Unexportable(torch.nn.Module):
        def forward(self, pixels):
            return pixels.mT.flatten(1)

    network = Unexportable().eval()
    assert fastest(network, torch.zeros(1, 1, 2, 2)) is network
    print("after")
    assert capfd.readouterr().out == "after\n"


def test_the_bundled_simulator_compiles():
    network = get_model("small_simulator_linf_cifar10.bundled").load().classifier
    assert isinstance(fastest(network, torch.zeros(1, 3, 32, 32)), Compiled)
