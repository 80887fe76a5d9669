"""Attack a network that hides or falsifies its scores in five ways.

python examples/blinded_targets.py resnet20_cifar10.akamaster cascade,cascade_alone,square 200 [WAY ...]
"""

import sys
from tempfile import TemporaryDirectory

import torch

from querybench import attack
from querybench.methods.targets.compiling import fastest
from querybench.models.registry import get_model

PERIOD = 6  # of AAA (Chen et al., NeurIPS 2022)
NOISE = 0.02  # of RND (Qin et al., NeurIPS 2021)


def mirrored(logits):
    """AAA's linear map of the margin, set directly and so without its calibration."""
    (first, second), top = logits.topk(2).values.T, logits.argmax(1, keepdim=True)
    margin = first - second
    wanted = (2 * (margin // PERIOD) + 1) * PERIOD - margin
    return logits.scatter(1, top, (second + wanted.clamp(min=1e-3))[:, None])


name, attacks, images, *chosen = sys.argv[1:]
model = get_model(name)
network = fastest(model.load().classifier, torch.zeros(1, 3, 32, 32))
WAYS = {
    "labels": lambda pixels: network(pixels).argmax(1),
    "rounded": lambda pixels: network(pixels).softmax(1).round(decimals=1),
    "saturated": lambda pixels: (100 * network(pixels)).softmax(1),
    "mirrored": lambda pixels: mirrored(network(pixels)),
    "noisy": lambda pixels: network((pixels + NOISE * torch.randn_like(pixels)).clamp(0, 1)),
}
for way in chosen or WAYS:
    with TemporaryDirectory() as folder:
        options = {"images": int(images), "max_queries": 5_000, "size": "3x32x32", "device": "cpu", "out": folder}
        for each in attack(WAYS[way], model.dataset, attacks, black_box_only=True, **options):
            print(f"{name}, {way}, {each.attack}: {each.success_rate:.1f} %, mean calls {each.avg_calls}", flush=True)
