"""Does Meta Attack's auto-encoder learn anything at the paper's size? Train it on the small pool, compare its output
with the gradients of networks that it never saw, and attack with it and with an untrained one. Intervals are 95 %.

python examples/paper_autoencoder.py STEPS FOLDER NORM ...

The whole recipe has 800 steps. Its rates are constant, so fewer steps are the start of the same training. A step takes
about 14 seconds of a core that has bfloat16 instructions. The attacks' records go into FOLDER. The same
command resumes after a stop.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from tabulate import tabulate
from torch import nn
from torch.nn import functional

from querybench import attack
from querybench.benchmark.analysis.estimates import Estimate, standard_error, t_quantile
from querybench.benchmark.analysis.pairwise import cost_ratio, costs
from querybench.benchmark.records.store import RecordStore
from querybench.methods.training.autoencoder import autoencoder_step, gradient_maps
from querybench.models.datasets import DATASETS
from querybench.models.datasets.images import to_unit_range
from querybench.models.registry import get_model, register_model
from querybench.models.training.trainer import Training
from querybench.models.weights import Untrained
from querybench.models.zoo.quick import POOL

TRAINED, UNTRAINED, SMALL = "autoencoder_cifar10", "untrained_autoencoder_cifar10", "small_autoencoder_cifar10.bundled"
UNSEEN = ("wrn10_cifar10.bundled", "gdas4_cifar10.bundled", "resnet20_cifar10.akamaster")
IMAGES, ATTACKED_IMAGES = 1_000, 100


class InBfloat16(nn.Module):
    """The same weights, at half the time."""

    def __init__(self, layers):
        super().__init__()
        self.layers = layers.to(memory_format=torch.channels_last)

    def forward(self, pixels):
        maps = pixels.contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16):
            for layer in self.layers:
                if isinstance(layer, nn.ConvTranspose2d):  # The CPU's own gradient of this bias is slow.
                    maps = functional.conv_transpose2d(maps, layer.weight, None, layer.stride, layer.padding)
                    maps += layer.bias.bfloat16()[:, None, None]
                else:
                    maps = layer(maps)
        # A gradient in another layout would slow every layer that it passes.
        maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return maps.float()


def make_step(recipe, setup):
    return autoencoder_step(recipe, replace(setup, student=InBfloat16(setup.student.network)))


def shown(estimate, digits):
    low, high = estimate.interval
    return f"{estimate.value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def cosines(guesses, truths):
    """Their mean over the images that the network gets right, as the others have no gradient."""
    found = functional.cosine_similarity(guesses.flatten(1), truths.flatten(1))[truths.flatten(1).any(1)].numpy()
    centre, reach = float(found.mean()), t_quantile(len(found)) * standard_error(found)
    return shown(Estimate(centre, (centre - reach, centre + reach)), 3)


@torch.no_grad()
def predicted(name, pixels, at_once):
    network = get_model(name).load().classifier
    return torch.cat([network(part) for part in pixels.split(at_once)])


def cosine_table(pool):
    """Batch norm uses the statistics of its batch, which in training is large, and in the attack is one image."""
    images = DATASETS["cifar10"].load("test")[:IMAGES]
    pixels = to_unit_range(images.pixels)
    seen = {member.model.name: gradient_maps(member.classifier, pixels, images.labels) for member in pool}
    unseen = {name: gradient_maps(get_model(name).load().classifier, pixels, images.labels) for name in UNSEEN}
    guesses = {
        f"{name}, {at_once} at once": predicted(name, pixels, at_once)
        for name, at_once in ((TRAINED, 500), (TRAINED, 1), (UNTRAINED, 1), (SMALL, 500), (SMALL, 1))
    }
    return [
        {"Cosine of": source} | {name: cosines(guess, truth) for name, truth in (seen | unseen).items()}
        for source, guess in (guesses | {"the pool's mean gradient": sum(seen.values())}).items()
    ]


def meta_attack(autoencoder, norm, out):
    settings = {"counting": "paper", "images": ATTACKED_IMAGES, "networks": {"autoencoder": autoencoder}, "out": out}
    (summary,) = attack(UNSEEN[-1], "cifar10", "meta", norm, black_box_only=True, **settings)
    return summary, costs(max(RecordStore(out).records(), key=lambda record: record.finished_at))


def attack_row(norm, folder):
    runs = (meta_attack(name, norm, folder / f"{name}-{norm}") for name in (TRAINED, UNTRAINED))
    summaries, spent = zip(*runs, strict=True)
    return {
        "Trained / untrained": norm,
        "Success %": " / ".join(f"{each.success_rate:.0f}" for each in summaries),
        "Mean": " / ".join(f"{each.avg_queries:.0f}" for each in summaries),
        "Median": " / ".join(f"{each.median_queries:.0f}" for each in summaries),
        "Ratio of the costs": shown(cost_ratio(*spent), 2),
    }


register_model(replace(get_model(TRAINED), name=UNTRAINED, weights=Untrained(get_model(TRAINED).build)))

if __name__ == "__main__":
    pool = [get_model(f"{name}_cifar10.bundled").load() for name in POOL]
    training = Training.of(get_model(TRAINED), int(sys.argv[1]))
    training.once(pool, lambda: training.run(make_step, torch.device("cpu"), pool, stand_in=True))
    print(tabulate(cosine_table(pool), "keys", "github"), end="\n\n", flush=True)
    print(tabulate([attack_row(norm, Path(sys.argv[2])) for norm in sys.argv[3:]], "keys", "github"))
