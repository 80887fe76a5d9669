"""A user's model as the engine's target."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from querybench.benchmark.own_model.feeding import feeding_of
from querybench.benchmark.own_model.opened import Opened
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.sizing import Sizing
from querybench.benchmark.records.format import Ingredient
from querybench.methods.randomness import drawing_from
from querybench.methods.targets.precision import logit_slack
from querybench.methods.targets.target import Generators, Target
from querybench.models.storage import text_checksum
from querybench.models.user.class_list import read_classes
from querybench.models.user.classes import ClassIndex
from querybench.models.user.code import blaming
from querybench.models.user.outputs import NO_ANSWER, Reading
from querybench.models.user.text import as_label
from querybench.models.user.unwrapping import table_of

LOGIT_SLACK = logit_slack(torch.float32)


class Examined(NamedTuple):
    questions: Tensor
    answers: Tensor  # the model's own rows
    logits: Tensor


class OwnModel(Target):
    sizing: Sizing  # these five come from `examination.examine`
    reading: Reading
    examined: Examined
    rounding = LOGIT_SLACK  # of its own type of number
    feels_the_batch = False  # by more than the rounding of float32, as a quantised model does
    _already_fed = False

    def __init__(self, opened: Opened, device: torch.device, options: Options) -> None:
        super().__init__(pass_size=options.batch_size)
        if opened.service:
            self.meter, self.takes_8_bits = opened.service.meter, opened.service.takes_8_bits
        self.opened, self.device, self.options = opened, device, options
        self.feeding, (self.stated_classes, names) = feeding_of(options, opened), read_classes(options.classes)
        self.class_names = names or opened.class_names
        self._numbers = {name: number for number, name in enumerate(self.class_names)}
        self.abstain = None if options.abstain is None else self._read_abstain(str(options.abstain).strip())
        self.ingredient = self.described()

    def _read_abstain(self, text: str) -> int:
        """Text that names no class is the model's own word for declining."""
        number = ClassIndex(self.class_names).find(as_label(text))
        return self._numbers.setdefault(text, NO_ANSWER if number is None else number)

    def described(self) -> Ingredient:
        """The same weights are another model when they are fed or read in another way."""
        ingredient, abstain = self.opened.ingredient, self.abstain
        stated = replace(self.feeding, channels_last=self.feeding.channels_last and not self.opened.channels_last)
        if not (words := " ".join([*stated.options.split(), *([] if abstain is None else [f"--abstain={abstain}"])])):
            return ingredient
        checksum = text_checksum(ingredient.checksum, words)
        return ingredient.model_copy(update={"title": f"{ingredient.title}, with {words}", "checksum": checksum})

    @property
    def coarse(self) -> bool:
        return self.rounding > LOGIT_SLACK

    @contextmanager
    def already_fed(self) -> Iterator[None]:
        """Meanwhile the model gets its questions as they come."""
        self._already_fed = True
        try:
            yield
        finally:
            self._already_fed = False

    def answer(self, pixels: Tensor, generators: Generators = None) -> Tensor:
        if not generators or not self.randomised:
            return self.reading.logits(self.ask(pixels))
        if self.opened.registered:
            return self.reading.logits(self.ask(pixels, generators))
        # It draws from PyTorch's own generator, which can only be seeded for the whole batch.
        with drawing_from(generators[0], pixels.device):
            return self.reading.logits(self.ask(pixels))

    def ask(self, pixels: Tensor, *generators: Generators) -> Tensor:
        """The model's own rows."""
        # No image has pixels outside [0, 1], where some attacks' probes stray. Clamping also makes a copy, which a
        # model may change in place.
        fed = (pixels.clone() if self._already_fed else self.feeding(pixels.clamp(0, 1))).to(self.opened.dtype)
        if len(fed) <= (largest := self.opened.largest_batch or len(fed)):
            return self._call(fed, *generators)
        return torch.cat([self._call(part) for part in fed.split(largest)])

    def _call(self, fed: Tensor, *generators: Generators) -> Tensor:
        opened, count = self.opened, len(fed)
        if missing := -count % opened.fixed_batch:
            fed = torch.cat([fed, fed[-1:].expand(missing, -1, -1, -1)])
        fix = "It must take a batch of images. If it wants another size or only one image, see --size and --batch-size."
        fix += " If it cannot take them on a GPU, pass --device cpu." if self.device.type == "cuda" else ""
        with (
            nullcontext() if opened.service else self.meter.showing(len(fed)),
            blaming(f"Asking {opened.ingredient.name} about images of the shape {tuple(fed.shape)}", fix),
        ):
            output = opened.call(fed, *generators)
        return table_of(output, len(fed), self._numbers)[:count].to(fed.device)

    def as_returned(self, logits: Tensor) -> Tensor:
        """For comparisons, in which the logarithm would blow up the rounding of a small probability."""
        return logits.exp() if self.reading.kind == "probabilities" else logits
