"""How a model takes its input. This comes after the attack, so ε stays in pixels from 0 to 1."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from querybench.benchmark.own_model.opened import Opened
from querybench.benchmark.own_model.options import Options
from querybench.models.classifier import CIFAR_PREPROCESSING
from querybench.models.errors import QuerybenchError

RANGES = {"0-1": (0, 1), "0-255": (0, 255), "-1..1": (-1, 1)}


@dataclass(frozen=True, kw_only=True)
class Feeding:
    """The steps are taken in the order of the fields."""

    input_range: str = "0-1"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    channels_last: bool = False

    def __call__(self, pixels: Tensor) -> Tensor:
        if self.input_range != PLAIN.input_range:
            least, most = RANGES[self.input_range]
            pixels = pixels * (most - least) + least
        if (self.mean, self.std) != (PLAIN.mean, PLAIN.std):
            pixels = (pixels - pixels.new_tensor(self.mean)[:, None, None]) / pixels.new_tensor(self.std)[:, None, None]
        pixels = pixels.flip(1) if self.bgr else pixels
        return pixels.permute(0, 2, 3, 1).contiguous() if self.channels_last else pixels

    @property
    def options(self) -> str:
        """As they are typed."""
        texts = {
            "input_range": f"--input-range={self.input_range}",
            "mean": f"--mean={','.join(f'{each:.9g}' for each in self.mean)}",
            "std": f"--std={','.join(f'{each:.9g}' for each in self.std)}",
            "bgr": "--bgr",
            "channels_last": "--channels-last",
        }
        return " ".join(text for name, text in texts.items() if getattr(self, name) != getattr(PLAIN, name))

    def fits(self, channels: int) -> bool:
        return channels == 3 or not (self.bgr or len(self.mean) > 1 or len(self.std) > 1)


PLAIN = Feeding()
_IMAGENET = Feeding(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_SCALES = (
    PLAIN,
    Feeding(input_range="0-255"),
    Feeding(input_range="-1..1"),
    _IMAGENET,
    Feeding(mean=CIFAR_PREPROCESSING.mean, std=CIFAR_PREPROCESSING.std),
)
_MNIST = Feeding(mean=(0.1307,), std=(0.3081,))
_CAFFE = Feeding(input_range="0-255", mean=(123.68, 116.779, 103.939), bgr=True)  # also Keras's ResNets and VGGs


def feeding_of(options: Options, opened: Opened) -> Feeding:
    feeding = Feeding(
        input_range=_read_range(options.input_range),
        mean=_read_numbers("--mean", options.mean) or PLAIN.mean,
        std=_read_numbers("--std", options.std) or PLAIN.std,
        bgr=bool(options.bgr),
        channels_last=bool(options.channels_last),
    )
    if min(feeding.std) <= 0:
        raise QuerybenchError("--std must be above 0. Give the numbers that the pixels were divided by in training.")
    if any(feeding.mean) and (max(feeding.mean) > 1) != (feeding.input_range == "0-255"):
        raise QuerybenchError(
            "--mean and --std are in the units of --input-range. Give numbers such as 0.485 without that option, "
            "or numbers such as 123.7 with --input-range 0-255."
        )
    if opened.registered and (needless := replace(feeding, bgr=False).options):
        raise QuerybenchError(f"{opened.ingredient.name} brings its own preprocessing. Leave out {needless}.")
    if feeding.channels_last and opened.channels_last is False:
        raise QuerybenchError(f"{opened.ingredient.name} takes the channels first. Leave out --channels-last.")
    return replace(feeding, channels_last=feeding.channels_last or bool(opened.channels_last))


def rivals_of(ours: Feeding, opened: Opened, channels: int) -> list[Feeding]:
    """The other usual feedings that the model could want, the plainest first."""
    usual = [*_SCALES, *(replace(each, bgr=True) for each in _SCALES[:-1]), _CAFFE, *([_MNIST] * (channels == 1))]
    service = opened.service
    scale_is_known = opened.registered or (service and service.takes_8_bits)
    layout_is_known = service.signature.layout != "flat" if service else opened.channels_last is not None
    scalings = [replace(ours, bgr=not ours.bgr), *([] if scale_is_known else usual)]
    rivals = [replace(each, channels_last=ours.channels_last) for each in scalings]
    if not layout_is_known and not opened.registered and channels == 3:
        others = (ours, *([] if scale_is_known else _SCALES[1:3]))
        rivals += [replace(each, channels_last=not ours.channels_last) for each in others]
    return [each for each in dict.fromkeys(rivals) if each != ours and each.fits(channels)]


def _read_range(given: object) -> str:
    text = str(given or PLAIN.input_range).replace("−", "-")
    numbers = re.fullmatch(r"\W*?(-?\d+)(?:\.0)?(?:\s*(?:-|–|\.\.|,|:|to)\s*)\+?(\d+)(?:\.0)?\W*", text)
    bounds = numbers and (int(numbers[1]), int(numbers[2]))
    if not (name := next((name for name in RANGES if RANGES[name] == bounds), None)):
        raise QuerybenchError(f"There is no input range {given!r}. Use {', '.join(RANGES)}, or --mean and --std.")
    return name


def _read_numbers(option: str, given: str | float | Sequence[float] | None) -> tuple[float, ...]:
    if given is None:
        return ()
    try:
        parts = re.split(r"[\s,;]+", given.strip("[]() ")) if isinstance(given, str) else np.ravel(given)
        numbers = tuple(float(f"{float(part):.7g}") for part in parts)  # The same from text, float32 and float64.
    except (ValueError, TypeError):
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise QuerybenchError(f"{option} cannot be {given!r}. Give one number, or three as in 0.485,0.456,0.406.")
    return numbers[:1] if len(set(numbers)) == 1 else numbers
