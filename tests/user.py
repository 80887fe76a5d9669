"""A user's linear model of 8×8 colour images in three classes, and images for it."""

import torch
from PIL import Image

IMAGES = torch.randint(256, (36, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


class Net(torch.nn.Module):
    def __init__(self, classes=3, shape=(3, 8, 8), seed=1):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(classes, *shape, generator=torch.Generator().manual_seed(seed)))
        self.seen = 0

    def forward(self, pixels):
        self.seen += 0 if torch.compiler.is_compiling() else len(pixels)
        return ((pixels.flatten(1)[:, None] - 0.5) * self.weight.flatten(1)).sum(-1)


LABELS = Net()(IMAGES / 255).argmax(1)


def picture(pixels):
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


def write_images(folder, name_of, images=IMAGES, labels=LABELS):
    for number, (pixels, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        path = folder / name_of(number, label)
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(pixels).save(path, "PNG")
    return folder
