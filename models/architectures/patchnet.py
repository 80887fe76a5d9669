"""A tiny network on 8 × 8 patches, for the quick preset's Simulators.

The Simulator Attack fine-tunes a copy for each image. With linear layers only, all copies run as one batched matrix
product, which a CPU does far faster than grouped convolutions.
"""

from torch import Tensor, nn
from torch.nn import functional

PATCH = 8


def _activate(features: Tensor) -> Tensor:
    # Without the normalisation, meta-training grows the activations until its inner SGD steps diverge.
    return functional.layer_norm(features, features.shape[1:]).relu()


class PatchNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embed = nn.Linear(3 * PATCH**2, 16)
        self.hidden = nn.Linear(16 * (32 // PATCH) ** 2, 32)
        self.fc = nn.Linear(32, classes)

    def forward(self, x: Tensor) -> Tensor:
        patches = x.reshape(len(x), 3, -1, PATCH, 32 // PATCH, PATCH).permute(0, 2, 4, 1, 3, 5).flatten(3)
        logits: Tensor = self.fc(_activate(self.hidden(_activate(self.embed(patches).flatten(1)))))
        return logits
