"""Steal from MNIST networks by replay, with scores and with labels, and attack them with DaST's BIM and with `replay`.

python examples/replay_transfer.py 1000 dast_small_mnist.authors dast_large_mnist.authors
"""

import sys
from tempfile import TemporaryDirectory

from querybench import attack
from querybench.methods.attack import Traits
from querybench.methods.attacks.transfer import BIM
from querybench.models.registry import get_model


class ReplayBIM(BIM):
    traits = Traits(norms=("linf",), access="labels", networks=("replay_substitute",))


images, *names = sys.argv[1:]
for name in names:
    network = get_model(name).load().classifier
    for access, model in (("scores", name), ("labels", lambda pixels, network=network: network(pixels).argmax(1))):
        with TemporaryDirectory() as out:
            attacks = [ReplayBIM(), "replay"]
            result = attack(
                model,
                "mnist",
                attacks,
                eps=0.25,
                force=True,
                black_box_only=True,
                images=int(images),
                train=True,
                out=out,
            )
        print(f"{name}, {access}:", *(f"{each.attack} {each.success_rate:.1f} %" for each in result), flush=True)
