"""A user's model as the engine's target. A few test questions show what it takes and what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from querybench.benchmark.own_model.feeding import Feeding, feeding_of
from querybench.benchmark.own_model.opened import Opened, describe_opened
from querybench.benchmark.own_model.options import Options
from querybench.benchmark.own_model.sizing import Sizing, sizings_to_try
from querybench.benchmark.records.format import Ingredient
from querybench.methods.randomness import drawing_from, seeded_generator
from querybench.methods.targets.meter import Meter
from querybench.methods.targets.precision import logit_slack
from querybench.methods.targets.target import Generators, Target, usual_pass_size
from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.user.classes import ClassIndex, classes_in, read_classes
from querybench.models.user.code import blaming
from querybench.models.user.lookalikes import check_class_scores
from querybench.models.user.offer import Label, Offer, as_label
from querybench.models.user.outputs import NO_ANSWER, Reading
from querybench.models.user.unwrapping import table_of

EXAMINED = 8  # images, each also with noise, and all of them twice
NOISE = 0.1
# Far more than rounding or dynamic quantisation makes. For logits it is a share of the largest.
BATCH_EFFECT = {"logits": 0.05, "probabilities": 0.15, "labels": 0.05}
MOST_SLACK = 0.1
LOGIT_SLACK = logit_slack(torch.float32)


class OwnModel(Target):
    sizing: Sizing  # this and the reading come from `examine`
    reading: Reading
    examined: tuple[Tensor, Tensor]  # the questions, and the model's own rows for them
    rounding = LOGIT_SLACK  # of its own type of number
    feels_the_batch = False  # by more than the rounding of float32, as a quantised model does
    _already_fed = False

    def __init__(self, opened: Opened, device: torch.device, options: Options) -> None:
        super().__init__(pass_size=options.batch_size, meter=opened.service.meter if opened.service else Meter())
        self.opened, self.device, self._options = opened, device, options
        self.feeding, (self._classes, names) = feeding_of(options, opened), read_classes(options.classes)
        self.class_names = names or opened.class_names
        self._numbers = {name: number for number, name in enumerate(self.class_names)}
        self._abstain = None if options.abstain is None else self._read_abstain(str(options.abstain).strip())
        self.ingredient = self._described()

    def _read_abstain(self, text: str) -> int:
        """Text that names no class is the model's own word for declining."""
        number = class_named(as_label(text), ClassIndex(self.class_names))
        return self._numbers.setdefault(text, NO_ANSWER if number is None else number)

    def _described(self) -> Ingredient:
        """The same weights are another model when they are fed or read in another way."""
        ingredient, abstain = self.opened.ingredient, self._abstain
        stated = replace(self.feeding, channels_last=self.feeding.channels_last and not self.opened.channels_last)
        if not (words := " ".join([*stated.options.split(), *([] if abstain is None else [f"--abstain={abstain}"])])):
            return ingredient
        checksum = describe_opened("", "", ingredient.checksum, words).checksum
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
            return self.reading.logits(self._ask(pixels))
        if self.opened.registered:
            return self.reading.logits(self._ask(pixels, generators))
        # It draws from PyTorch's own generator, which can only be seeded for the whole batch.
        with drawing_from(generators[0], pixels.device):
            return self.reading.logits(self._ask(pixels))

    def _ask(self, pixels: Tensor, *generators: Generators) -> Tensor:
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

    @torch.no_grad()
    def examine(self, offer: Offer) -> tuple[Tensor, Tensor]:
        """Returns the questions and their logits."""
        positions = list(range(0, len(offer), max(1, len(offer) // EXAMINED)))[:EXAMINED]
        self.sizing, self.feeding = self._accepted_input(offer, positions)
        self.ingredient = self._described()
        clean = torch.stack([to_unit_range(self.sizing.read(offer, position)) for position in positions])
        noise = torch.randn(clean.shape, generator=seeded_generator(0, "examination", 0))
        # Stark noise drives a single logit out of the range in which it would pass for a probability.
        questions = torch.cat([clean, (clean + NOISE * noise).clamp(0, 1), (noise[:2] > 0).float()]).to(self.device)
        self._take_services_pass_size()
        passes = questions.split(self.pass_size or usual_pass_size(self.device, self.sizing.shape))
        first, second = (torch.cat([self._ask(part) for part in passes]) for _ in range(2))
        self._take_services_pass_size()  # Only now does its batch suit the images.

        self.reading, self.examined = self._read(first, second, offer), (questions, first)
        self.rounding = max(logit_slack(each) for each in (self.opened.dtype, first.dtype) if each.is_floating_point)
        logits, self.logit_slack = self.reading.logits(first), self.rounding
        self.randomised = _differ(logits, self.reading.logits(second), LOGIT_SLACK)
        if not self.randomised:
            self._measure_batch_effect(questions, logits)
        return questions, logits

    def _take_services_pass_size(self) -> None:
        """If it splits a pass into requests that keep to --batch-size."""
        if (service := self.opened.service) and service.batch_size <= (self._options.batch_size or service.batch_size):
            self.pass_size = service.pass_size

    def _read(self, first: Tensor, second: Tensor, offer: Offer) -> Reading:
        classes = self._classes or self.opened.classes or len(self.class_names) or None
        if self._abstain == NO_ANSWER and first.shape[1] > 1 and str(self._options.abstain).strip() != str(NO_ANSWER):
            raise QuerybenchError(
                f"The model has no class named {self._options.abstain!r}. Give --abstain a number, or see --classes."
            )
        reading = Reading.of(torch.cat([first, second]), classes, classes_in(offer), self._abstain)
        known = classes == reading.classes or self.opened.registered
        check_class_scores(first, second, classes_known=known, labelled=offer.labels is not None)
        if self._classes and self._classes != reading.classes:
            raise QuerybenchError(f"--classes gives {self._classes:,}, but the model has {reading.classes:,}. Mend it.")
        return reading

    def _measure_batch_effect(self, questions: Tensor, logits: Tensor) -> None:
        alone = self(questions[[0, 0]])
        self.feels_the_batch = _differ(logits[:1], alone, LOGIT_SLACK)
        if _differ(self.as_returned(logits[:1]), self.as_returned(alone), BATCH_EFFECT[self.reading.kind]):
            raise QuerybenchError(
                "The model's answer for an image depends on the others in its batch, as with batch norm in training "
                "mode. Call .eval() on its network, or if that is meant, pass --batch-size 1."
            )
        if self.feels_the_batch:
            # Only the two classes that decide count, as a probability that is rounded to zero moves without bound.
            moved = (self(questions, pass_size=1) - logits).gather(1, logits.topk(2).indices).abs().amax(1)
            effect = float((moved / logits.abs().amax(1).clamp(min=1e-6)).max())
            self.logit_slack = max(self.rounding, min(2 * effect, MOST_SLACK))  # Both of them can move.

    def as_returned(self, logits: Tensor) -> Tensor:
        """For comparisons, in which the logarithm would blow up the rounding of a small probability."""
        return logits.exp() if self.reading.kind == "probabilities" else logits

    def _accepted_input(self, offer: Offer, positions: list[int]) -> tuple[Sizing, Feeding]:
        """The first form that the model takes without an error, if nothing says which it wants."""
        size, given = self._options.size and str(self._options.size), self.feeding
        sizings = [each for each in sizings_to_try(self.opened, offer, positions, size) if given.fits(each.shape[0])]
        if not sizings:
            raise QuerybenchError("The model takes grey images. Leave out --bgr, and give --mean and --std one number.")
        settled = self.opened.channels_last is not None or self.opened.service or self.opened.registered
        feedings = dict.fromkeys([given, *([] if settled else [replace(given, channels_last=True)])])
        forms, refusals = [(sizing, feeding) for feeding in feedings for sizing in sizings], []
        if len(forms) == 1:
            return forms[0]
        for sizing, self.feeding in forms:
            image = to_unit_range(sizing.read(offer, positions[0])).to(self.device)
            try:
                self._ask(image.expand(min(2, self.pass_size or 2), -1, -1, -1).contiguous())
            except QuerybenchError as error:
                refusals.append(error)
            else:
                return sizing, self.feeding
        raise refusals[0]


def class_named(label: Label, index: ClassIndex) -> int | None:
    """By its name, or else by its number."""
    return label if isinstance(label, int) and not index.all(label) else index.only(label)


def _differ(logits: Tensor, others: Tensor, share: float) -> bool:
    return bool(((logits - others).abs() > share * logits.abs().max().clamp(min=1)).any())
