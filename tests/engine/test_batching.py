import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from querybench.benchmark.conformance.toys import make_job
from querybench.benchmark.engine.job import usual_at_once
from querybench.benchmark.engine.runner import run_attack
from querybench.methods.targets.target import usual_pass_size
from querybench.models.folding import folded
from querybench.models.registry import get_model


def test_larger_images_and_more_probes_get_smaller_batches():
    cpu, small, large = torch.device("cpu"), (3, 32, 32), (3, 224, 224)
    assert usual_pass_size(cpu, large) < usual_pass_size(cpu, small) < usual_pass_size(torch.device("cuda"), small)
    assert 1 <= usual_at_once(cpu, (3, 2048, 2048), 125) < usual_at_once(cpu, large, 2) < usual_at_once(cpu, large, 1)


class Waits(TorchDispatchMode):
    """Counts the operations whose result the host would have to wait for on a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        masked = name.startswith("index") and isinstance(arguments[1], list | tuple)
        masked = masked and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        self.count += masked or name in ("_local_scalar_dense", "nonzero")
        return function(*arguments, **options or {})


@pytest.mark.parametrize(("name", "most"), [("square", 6), ("signhunter", 5), ("bandits", 7), ("nes", 7)])
def test_a_step_makes_the_host_wait_only_a_few_times_whatever_the_batch(name, most):
    def waits_and_steps(budget):
        with Waits() as waits:
            outcomes = run_attack(make_job(name, "linf", epsilon=1e-6, budget=budget))
        return torch.tensor([waits.count, outcomes[0].steps])

    waits, steps = waits_and_steps(200) - waits_and_steps(100)
    assert 0 < waits <= most * steps


@pytest.mark.parametrize("name", ["gdas4", "pyramidnet11", "resnet8", "small_feature_distillation"])
def test_folding_removes_batch_norms_and_keeps_the_function(name):
    classifier = get_model(f"{name}_cifar10.bundled").load().classifier
    faster, pixels = folded(classifier), torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(faster(pixels), classifier(pixels), atol=1e-4, rtol=0)
    before, after = (
        sum(isinstance(part, torch.nn.BatchNorm2d) for part in each.modules()) for each in (classifier, faster)
    )
    assert after < before


def test_a_convolution_that_is_also_read_elsewhere_is_not_folded():
    class Forked(torch.nn.Sequential):
        def forward(self, x):
            return self[1](features := self[0](x)) + features

    network = Forked(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1)).eval()
    network[1].running_mean += 1
    assert torch.equal(folded(network)(torch.ones(1, 1, 2, 2)), network(torch.ones(1, 1, 2, 2)))
