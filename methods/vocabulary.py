"""Words that records share with the engine. They stand apart so that reading a record does not import PyTorch."""

from typing import Literal

Norm = Literal["l2", "linf"]
Goal = Literal["untargeted", "targeted"]
# Under "paper" the budget is on queries, and some success checks are free. Under "strict" it is on calls.
Counting = Literal["paper", "strict"]
Access = Literal["scores", "labels"]
# Under "auto" a network that is only asked runs in onnxruntime, if the device is a CPU and it can be traced whole.
Runtime = Literal["auto", "torch"]

PUBLISHED_EPSILON: dict[Norm, float] = {"l2": 4.6, "linf": 8 / 255}


def transfer_epsilon(dataset: str, attack: str) -> float:
    """The ℓ∞ radius of FGSM, BIM and PGD in the DaST paper. That for CIFAR-10 follows from FGSM's distance."""
    return 0.028 if dataset == "cifar10" else 0.26 if attack == "fgsm" else 0.25
