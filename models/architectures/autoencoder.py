"""Meta Attack's auto-encoder, which maps an image to a gradient."""

from itertools import pairwise

from torch import nn

WIDTHS = (32, 64, 128, 256)


def autoencoder(*, widths: tuple[int, ...] = WIDTHS) -> nn.Module:
    hidden: list[nn.Conv2d | nn.ConvTranspose2d] = [nn.Conv2d(3, widths[0], 3, 1, 1)]
    hidden += [nn.Conv2d(inputs, outputs, 4, 2, 1) for inputs, outputs in pairwise(widths)]
    hidden += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1) for inputs, outputs in pairwise(widths[::-1])]
    output = nn.ConvTranspose2d(widths[0], 3, 3, 1, 1)
    for convolution in (*hidden, output):
        nn.init.kaiming_normal_(convolution.weight)
        nn.init.zeros_(convolution.get_parameter("bias"))
    # Batch norm always uses the statistics of its batch, which in an attack is a single image.
    blocks = [(layer, nn.ReLU(), nn.BatchNorm2d(layer.out_channels, track_running_stats=False)) for layer in hidden]
    return nn.Sequential(*(layer for block in blocks for layer in block), output)


def autoencoder_key(key: str) -> str | None:
    """The authors number the parameters in layer order, and also store statistics that they never use."""
    if key.startswith("net.vars_bn."):
        return None
    if not key.startswith("net.vars."):
        return key
    block, position = divmod(int(key.removeprefix("net.vars.")), 4)
    return f"{3 * block + 2 * (position // 2)}.{('weight', 'bias')[position % 2]}"
