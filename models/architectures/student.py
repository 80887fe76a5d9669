"""The network that replay trains, for thumbnails of any shape."""

from torch import nn

CELLS = 4  # along each side of the grid that the head sees


def student(classes: int, *, channels: int, width: int = 16) -> nn.Module:
    """Its activations are smooth, as the gradients of a smooth network carry over to other networks best."""

    def layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> tuple[nn.Module, ...]:
        return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False), nn.BatchNorm2d(outputs), nn.SiLU()

    def pooled(inputs: int, outputs: int) -> tuple[nn.Module, ...]:
        return nn.Conv2d(inputs, outputs, 5, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.SiLU()

    if channels == 1:  # It begins as LeNet does, and as the DaST paper's own substitutes do.
        return nn.Sequential(
            *(*pooled(channels, 2 * width), *pooled(2 * width, 4 * width)),
            *(*layer(4 * width, 4 * width), nn.AdaptiveMaxPool2d(CELLS), nn.Flatten()),
            *(nn.Linear(4 * width * CELLS**2, 8 * width), nn.SiLU(), nn.Linear(8 * width, classes)),
        )
    return nn.Sequential(
        *layer(channels, width),
        *(*layer(width, 2 * width, 4, 2), *layer(2 * width, 2 * width)),
        *(*layer(2 * width, 4 * width, 4, 2), *layer(4 * width, 4 * width)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, classes)),
    )
