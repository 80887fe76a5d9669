"""A user's model as the engine's classifier. A few test questions show what it takes and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from querybench.benchmark.batching import pass_size
from querybench.benchmark.custom.opening import Opened
from querybench.benchmark.custom.sizing import Sizing, sizings_to_try
from querybench.benchmark.records import Ingredient
from querybench.methods.precision import logit_slack
from querybench.methods.randomness import seeded_generator
from querybench.models.datasets.images import to_unit_range
from querybench.models.errors import QuerybenchError
from querybench.models.tensors import tensor_checksum
from querybench.models.user.code import blaming
from querybench.models.user.offer import Offer
from querybench.models.user.outputs import Reading, table_of

EXAMINED = 8  # images, each also with noise, and all of them twice
NOISE = 0.1
LOGIT_SLACK = logit_slack(torch.float32)


@dataclass
class Victim:
    opened: Opened
    device: torch.device
    batch_size: int | None
    randomised: bool = False
    sizing: Sizing = field(init=False)
    reading: Reading = field(init=False)
    ingredient: Ingredient = field(init=False)
    logit_slack: float = LOGIT_SLACK
    _sent: int = 0

    @property
    def seen(self) -> int:
        return self._sent + self.opened.unasked()

    @property
    def pass_size(self) -> int:
        return self.batch_size or pass_size(self.device, self.sizing.shape)

    @property
    def coarse(self) -> bool:
        return self.logit_slack > LOGIT_SLACK

    def __call__(self, pixels: Tensor, generators: Sequence[torch.Generator] | None = None) -> Tensor:
        if generators is None:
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

    def _ask(self, pixels: Tensor, *generators: Sequence[torch.Generator]) -> Tensor:
        self._sent += len(pixels)
        fix = "It must take a batch of images in [0, 1]. If it wants another size, give that with --size."
        with blaming(f"Asking {self.opened.ingredient.name} about images of the shape {tuple(pixels.shape)}", fix):
            # A copy, as some models change their input in place.
            output = self.opened.call(pixels.to(self.opened.dtype, copy=True), *generators)
        return table_of(output, len(pixels)).to(pixels.device)

    @torch.no_grad()
    def examine(self, offer: Offer, size: str | None, classes: int | None, labelled: int) -> None:
        """`classes` is their number by the user's word, and `labelled` the fewest that the offer's labels allow."""
        opened = self.opened
        positions = list(range(0, len(offer), max(1, len(offer) // EXAMINED)))[:EXAMINED]
        self.sizing = self._accepted_sizing(offer, positions, size)
        clean = torch.stack([to_unit_range(self.sizing.read(offer, position)) for position in positions])
        noise = torch.randn(clean.shape, generator=seeded_generator(0, "examination", 0))
        questions = torch.cat([clean, (clean + NOISE * noise).clamp(0, 1)]).to(self.device)
        first, second = (torch.cat([self._ask(part) for part in questions.split(self.pass_size)]) for _ in range(2))

        self.reading = Reading.of(torch.cat([first, second]), classes, labelled)
        if classes and classes != self.reading.classes:
            raise QuerybenchError(f"--classes gives {classes:,}, but the model has {self.reading.classes:,}. Mend it.")
        types = [dtype for dtype in (opened.dtype, first.dtype) if dtype.is_floating_point]
        self.logit_slack = max(map(logit_slack, types))
        logits, again = self.reading.logits(first), self.reading.logits(second)
        self.randomised = bool(((logits - again).abs() > LOGIT_SLACK * logits.abs().max()).any())
        title = opened.ingredient.title + (", in half precision" if self.coarse else "")
        self.ingredient = opened.ingredient.model_copy(update={"title": title})
        if not opened.registered:
            # Its code, or a service, can change behind the same name, and then its answers do.
            identity = torch.tensor(list(opened.ingredient.checksum.encode()))
            checksum = tensor_checksum([identity] if self.randomised else [identity, logits])
            self.ingredient = self.ingredient.model_copy(update={"checksum": checksum})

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
