"""SignHunter: Al-Dujaili and O'Reilly, "Sign Bits Are All You Need for Black-Box Attacks" (ICLR 2020).

It looks for the signs of the gradient by flipping ever smaller blocks of them, and has nothing to tune. As in the
authors' code, pixels are in the order height, width, channel, so the first blocks are horizontal bands.

Where this departs from their code:
- Losses are compared directly and not as differences from the anchor's, which saves two queries in each sweep.
- Every query is projected first, so each is a possible result.
- The loss is the log-odds of the class. It ranks points as the cross-entropy does, and never rounds to zero.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from querybench.methods.attack import Attack, Batch, State
from querybench.methods.geometry import per_image, pixel_count, weight_of
from querybench.methods.registry import register_attack
from querybench.methods.signs import block_size, flipped


@dataclass(kw_only=True)
class SignHunterState(State):
    anchor: Tensor
    signs: Tensor
    gain: Tensor  # at `current`
    level: Tensor  # h; -1 for the query that opens a sweep
    first: Tensor  # the position at which the next block begins


@register_attack("signhunter")
@dataclass(frozen=True, kw_only=True)
class SignHunter(Attack[SignHunterState]):
    def start(self, batch: Batch) -> SignHunterState:
        return SignHunterState(
            current=batch.origin,
            anchor=batch.origin,
            signs=torch.ones_like(batch.clean),
            gain=batch.full(0),
            level=batch.full(-1, dtype=torch.long),
            first=batch.full(0, dtype=torch.long),
        )

    def step(self, batch: Batch, state: SignHunterState) -> Tensor:
        threat, pixels, opening = batch.threat, pixel_count(batch.clean), state.level < 0
        end = state.first + block_size(pixels, state.level.clamp(min=0))
        signs = flipped(state.signs, state.first, state.first.where(opening, end), channels_last=True)
        size = threat.epsilon / (1 if threat.norm == "linf" else math.sqrt(pixels))
        candidate = threat.project(state.anchor.add(signs, alpha=size), batch.clean)

        logits = batch.oracle.scores(candidate)
        gain, found = threat.log_odds(logits, batch.classes), batch.is_adversarial(logits.argmax(-1))
        kept = (opening | (gain >= state.gain) | found) & ~batch.oracle.exhausted
        state.current, state.gain = state.current.lerp(candidate, weight_of(kept)), gain.where(kept, state.gain)

        state.level, state.first = state.level + (end >= pixels), end.masked_fill(end >= pixels, 0)
        swept = state.level > math.ceil(math.log2(pixels))
        state.level = state.level.masked_fill(swept, -1)
        state.signs = state.signs.lerp(signs, weight_of(kept))
        if swept.any():
            state.anchor = state.current.where(per_image(swept), state.anchor)
            state.signs.masked_fill_(per_image(swept), 1)
        return found
