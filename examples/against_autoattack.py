"""Our robust accuracy and time beside AutoAttack's, on the first test images of CIFAR-10 at ℓ∞ 8/255.

pip install pyautoattack
python examples/against_autoattack.py adv_resnet20_cifar10.dziedzic 100
"""

import sys
import tempfile
import time

from pyautoattack import AutoAttack

import querybench
from querybench.models.datasets import DATASETS
from querybench.models.registry import get_model

EPSILON = 8 / 255


def ours(name, count):
    with tempfile.TemporaryDirectory() as out:
        found = querybench.attack(name, "cifar10", eps=EPSILON, images=count, max_queries=1_000, device="cpu", out=out)
    print(found.result)
    return found.robust_accuracy


def autoattack(name, count):
    network = get_model(name).load().classifier.eval()
    images = DATASETS["cifar10"].load("test")[:count]
    attack = AutoAttack(network, norm="Linf", eps=EPSILON, version="standard", device="cpu", seed=0)
    adversarial, _ = attack.run_standard_evaluation(images.pixels / 255, images.labels)
    return 100 * float((network(adversarial).argmax(1) == images.labels).double().mean())


if __name__ == "__main__":
    for evaluate in (ours, autoattack):
        start = time.process_time()
        accuracy = evaluate(sys.argv[1], int(sys.argv[2]))
        print(f"{evaluate.__name__}: {accuracy:.1f} % in {time.process_time() - start:.0f} s of CPU", flush=True)
