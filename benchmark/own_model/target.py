"""A user's model as the engine's target. A few test questions show what it takes and what it returns."""

from contextlib import nullcontext

import torch
from torch import Tensor

from querybench.benchmark.own_model.opened import Opened
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.sizing import Sizing, sizings_to_try
from querybench.methods.randomness import seeded_generator
from querybench.methods.targets.meter import Meter
from querybench.methods.targets.precision import logit_slack
from querybench.methods.targets.target import Generators, Target, usual_pass_size
from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.user.classes import classes_in, read_classes
from querybench.models.user.code import blaming
from querybench.models.user.offer import Offer
from querybench.models.user.outputs import Reading, table_of

EXAMINED = 8  # images, each also with noise, and all of them twice
NOISE = 0.1
BATCH_EFFECT = 0.05  # of the largest logit; far more than rounding or dynamic quantisation makes
LOGIT_SLACK = logit_slack(torch.float32)


class OwnModel(Target):
    sizing: Sizing  # this and the reading come from `examine`
    reading: Reading
    examined: tuple[Tensor, Tensor]  # the questions, and the model's own rows for them
    feels_the_batch = False  # by more than the rounding of float32, as a quantised model does

    def __init__(self, opened: Opened, device: torch.device, options: Options) -> None:
        super().__init__(pass_size=options.batch_size, meter=opened.service.meter if opened.service else Meter())
        self.opened, self.device, self.ingredient = opened, device, opened.ingredient
        self._options = options

    @property
    def coarse(self) -> bool:
        return self.logit_slack > LOGIT_SLACK

    def answer(self, pixels: Tensor, generators: Generators = None) -> Tensor:
        if not generators or not self.randomised:
            return self.reading.logits(self._ask(pixels))
        if self.opened.registered:
            return self.reading.logits(self._ask(pixels, generators))
        # It draws from PyTorch's own generator, which can only be seeded for the whole batch.
        seed = int(torch.randint(2**62, (), generator=generators[0], device=self.device))
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.default_generators[pixels.device.index].manual_seed(seed)
            return self.reading.logits(self._ask(pixels))

    def _ask(self, pixels: Tensor, *generators: Generators) -> Tensor:
        opened = self.opened
        fix = "It must take a batch of images in [0, 1]. If it wants another size, give that with --size."
        fix += " If it cannot take them on a GPU, pass --device cpu." if self.device.type == "cuda" else ""
        with (
            nullcontext() if opened.service else self.meter.showing(len(pixels) + -len(pixels) % opened.fixed_batch),
            blaming(f"Asking {opened.ingredient.name} about images of the shape {tuple(pixels.shape)}", fix),
        ):
            # A copy, as some models change their input in place.
            output = opened.call(pixels.to(opened.dtype, copy=True), *generators)
        return table_of(output, len(pixels)).to(pixels.device)

    @torch.no_grad()
    def examine(self, offer: Offer) -> tuple[Tensor, Tensor]:
        """Returns the questions and their logits."""
        size, labelled = self._options.size and str(self._options.size), classes_in(offer)
        classes = read_classes(self._options.classes)[0]
        positions = list(range(0, len(offer), max(1, len(offer) // EXAMINED)))[:EXAMINED]
        self.sizing = self._accepted_sizing(offer, positions, size)
        clean = torch.stack([to_unit_range(self.sizing.read(offer, position)) for position in positions])
        noise = torch.randn(clean.shape, generator=seeded_generator(0, "examination", 0))
        # Stark noise drives a single logit out of the range in which it would pass for a probability.
        questions = torch.cat([clean, (clean + NOISE * noise).clamp(0, 1), (noise[:2] > 0).float()]).to(self.device)
        passes = questions.split(self.pass_size or usual_pass_size(self.device, self.sizing.shape))
        first, second = (torch.cat([self._ask(part) for part in passes]) for _ in range(2))

        self.reading = Reading.of(torch.cat([first, second]), classes or self.opened.classes, labelled)
        if classes and classes != self.reading.classes:
            raise QuerybenchError(f"--classes gives {classes:,}, but the model has {self.reading.classes:,}. Mend it.")
        self.logit_slack = max(logit_slack(each) for each in (self.opened.dtype, first.dtype) if each.is_floating_point)
        logits, self.examined = self.reading.logits(first), (questions, first)
        self.randomised = _differ(logits, self.reading.logits(second), LOGIT_SLACK)
        alone = logits[:1] if self.randomised else self(questions[[0, 0]])
        self.feels_the_batch = _differ(logits[:1], alone, LOGIT_SLACK)
        if _differ(logits[:1], alone, BATCH_EFFECT):
            raise QuerybenchError(
                "The model's answer for an image depends on the others in its batch, as with batch norm in training "
                "mode. Call .eval() on its network, or if that is meant, pass --batch-size 1."
            )
        return questions, logits

    def _accepted_sizing(self, offer: Offer, positions: list[int], size: str | None) -> Sizing:
        *doubtful, last = sizings_to_try(self.opened, offer, positions, size)
        refusals = []
        for sizing in (*doubtful, last) if doubtful else ():
            pair = to_unit_range(sizing.read(offer, positions[0])).to(self.device).expand(2, -1, -1, -1).contiguous()
            try:
                self._ask(pair)
            except QuerybenchError as error:
                refusals.append(error)
            else:
                return sizing
        if refusals:
            raise refusals[0]
        return last


def _differ(logits: Tensor, others: Tensor, share: float) -> bool:
    return bool(((logits - others).abs() > share * logits.abs().max().clamp(min=1)).any())
