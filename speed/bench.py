"""The target, images and stopwatches of the speed suite."""

import time
from collections import Counter
from contextlib import contextmanager
from copy import deepcopy
from functools import cache

import torch

from querybench.benchmark.engine.job import Job
from querybench.benchmark.engine.select import first_correct
from querybench.methods.registry import get_attack
from querybench.methods.targets.compiling import fastest
from querybench.methods.targets.precision import true_float32
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.methods.vocabulary import PUBLISHED_EPSILON
from querybench.models.datasets import DATASETS
from querybench.models.folding import folded
from querybench.models.registry import get_model

TARGETS = {"cpu": "resnet20_cifar10.akamaster", "cuda": "pytorchcv:wrn28_10_cifar10"}
IMAGES = {"cpu": 200, "cuda": 1_000}
BARE_BATCHES = {"cpu": (16, 64), "cuda": (250, 500, 1_000)}
OWN_NETWORKS = {
    "surrogate": "resnet8_cifar10.bundled",
    "simulator": "small_simulator_linf_cifar10.bundled",
    "autoencoder": "small_autoencoder_cifar10.bundled",
    "dast_substitute": "quick_dast_p_resnet50_vs_vgg16_cifar10.bundled",
}


class Bench:
    def __init__(self, device, images):
        self.device, self.count = device, images or IMAGES[device.type]
        self.load = cache(lambda name: get_model(name).load(device).classifier)
        self.plain_target = self.load(TARGETS[device.type])
        self.folded = folded(self.plain_target)
        self.target = fastest(self.folded, torch.zeros(1, 3, 32, 32, device=device))
        self.test_set = DATASETS["cifar10"].load("test")
        self.images = self.sample(self.count)

    def sample(self, count):
        return first_correct(Local(self.target), self.test_set, count, self.device)

    def job(self, name, norm="linf", *, count=None, epsilon=None, **changes):
        threat = Threat(norm, "untargeted", epsilon or PUBLISHED_EPSILON[norm])
        attack = get_attack(name).as_published("", threat)
        networks = {role: self.load(OWN_NETWORKS[role]) for role in attack.traits.networks}
        usual = {
            "target": Local(self.target, as_given=Local(self.folded)),
            "images": self.images[:count],
            "budget": 10_000,
            "networks": networks,
        }
        return Job(attack=attack, threat=threat, classes=10, device=self.device, **usual | changes)

    def clock(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    @torch.no_grad()
    def rate(self, network, batch, seconds=0.25):
        """Images a second, with nothing else to do."""
        images = self.test_set.pixels[:batch].to(self.device) / 255
        with true_float32(self.device):
            network(images)
            passes, start = 0, self.clock()
            while (elapsed := self.clock() - start) < seconds:
                network(images)
                passes += 1
        return passes * batch / elapsed

    def best_rate(self):
        """Of either runtime."""
        return max(
            self.rate(each, batch) for each in (self.target, self.folded) for batch in BARE_BATCHES[self.device.type]
        )

    def plain_module(self):
        """As a user would give it: no registry model, and in the usual layout."""
        network = deepcopy(self.plain_target).to(memory_format=torch.contiguous_format)
        network.layout = torch.contiguous_format
        return torch.nn.Sequential(network).eval()


class Counted(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.seen = network, 0

    def forward(self, pixels):
        self.seen += len(pixels)
        return self.network(pixels)


class Stopwatch:
    """Adds up the time inside some methods. On a GPU that makes the host wait, so the total is a little too long."""

    def __init__(self, bench):
        self._clock, self.seconds = bench.clock, Counter()

    @contextmanager
    def running(self, name):
        start = self._clock()
        yield
        self.seconds[name] += self._clock() - start

    def timed(self, name, function):
        def run(*arguments, **options):
            with self.running(name):
                return function(*arguments, **options)

        return run
