"""What the cascade remembers of each image."""

from dataclasses import dataclass

from torch import Tensor

from querybench.methods.attack import State

# What an image is doing. A repeat asks about the score search's best point again, to see whether the scores are noisy.
SCORES, LABELS, AVERAGING, REPEAT, TRANSFER = range(5)
STAGES = ("score search", "label search", "averaging", "score search", "transfer")


@dataclass(kw_only=True)
class CascadeState(State):
    search: Tensor
    stage: Tensor  # of the last query
    turns: Tensor  # the steps that each search has had
    mark: Tensor  # the progress at the last review
    unreliable: Tensor  # The scores were found to be noisy or flat.
    lots: Tensor
    # Of transfer
    guide: Tensor  # the surrogates' running gradient
    trust: Tensor  # in each surrogate
    # Of the score search, whose best point is `current`
    gain: Tensor
    logits: Tensor
    patience: Tensor
    # Of the label search
    outer: Tensor  # its point
    radius: Tensor  # of its ball
    streak: Tensor  # of its answers that fooled the target; -1 until there has been one
    # Of averaging, which goes on from `current`, and keeps a running mean in `gain`
    slope: Tensor
    probe: Tensor
    reach: Tensor  # of a probe, in each pixel
    scatter: Tensor  # of the gain at `current`
    first_answer: Tensor  # of a pair of probes

    def ended_in(self, row: int) -> str:
        return STAGES[int(self.stage[row])]
