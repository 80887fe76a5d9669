"""PyramidNet with bottleneck blocks (Han, Kim and Kim, 2017).

Each branch is scaled by its ShakeDrop expectation, as in the Simulator Attack's checkpoints. Training uses the same
fixed scale, without ShakeDrop's noise.
"""

from torch import Tensor, nn
from torch.nn import functional

EXPANSION = 4


class PyramidBlock(nn.Module):
    def __init__(self, inputs: int, width: int, *, halve: bool, branch_scale: float) -> None:
        super().__init__()
        self.branch_scale = branch_scale
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        # The checkpoints came from TensorFlow, whose strided convolution pads the right and the bottom only.
        self.conv2 = (
            nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(width, width, 3, 2, bias=False))
            if halve
            else nn.Conv2d(width, width, 3, 1, 1, bias=False)
        )
        self.bn3 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, width * EXPANSION, 1, bias=False)
        self.bn4 = nn.BatchNorm2d(width * EXPANSION)
        self.pool = nn.AvgPool2d(2) if halve else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv1(self.bn1(x))).relu_()
        branch = self.bn4(self.conv3(self.bn3(self.conv2(branch)).relu_()))
        shortcut = functional.pad(self.pool(x), (0, 0, 0, 0, 0, branch.shape[1] - x.shape[1]))
        return shortcut.add(branch, alpha=self.branch_scale)


class PyramidNet(nn.Module):
    def __init__(self, classes: int, *, depth: int, alpha: int, stem_stride: int = 1) -> None:
        super().__init__()
        per_group = (depth - 2) // 9
        total = 3 * per_group
        channels = 16
        self.conv1 = nn.Conv2d(3, channels, 3, stem_stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        blocks = []
        for index in range(total):
            progress = (index + 1) / total
            width = round(16 + alpha * progress)
            halve = index in (per_group, 2 * per_group)
            blocks.append(PyramidBlock(channels, width, halve=halve, branch_scale=1 - progress / 2))
            channels = width * EXPANSION
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*blocks[start : start + per_group]) for start in range(0, total, per_group)
        )
        self.bn_final = nn.BatchNorm2d(channels)
        self.fc = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)))))
        logits: Tensor = self.fc(self.bn_final(features).relu_().mean((2, 3)))
        return logits
