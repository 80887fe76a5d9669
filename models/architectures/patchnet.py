"""A tiny network on 16 patches of the image, for the quick preset's Simulators.

The Simulator Attack fine-tunes a copy for each image. With linear layers only, all copies run as one batched matrix
product, which a CPU does far faster than grouped convolutions.
"""

from torch import Tensor, nn
from torch.nn import functional

GRID = 4  # patches along a side


def _activate(features: Tensor) -> Tensor:
    # Without the normalisation, meta-training grows the activations until its inner SGD steps diverge.
    return functional.layer_norm(features, features.shape[1:]).relu()


class PatchNet(nn.Module):
    def __init__(self, classes: int, *, side: int = 32) -> None:
        super().__init__()
        self.embed = nn.Linear(3 * (side // GRID) ** 2, 16)
        self.hidden = nn.Linear(16 * GRID**2, 32)
        self.fc = nn.Linear(32, classes)

    def forward(self, x: Tensor) -> Tensor:
        patches = x.unflatten(3, (GRID, -1)).unflatten(2, (GRID, -1)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        logits: Tensor = self.fc(_activate(self.hidden(_activate(self.embed(patches).flatten(1)))))
        return logits
