"""What the label-only searches share: the closest point that fooled the target, and when to claim it."""

import math
from dataclasses import dataclass

from torch import Tensor

from querybench.methods.attack import Batch, State
from querybench.methods.geometry import per_image

ROUNDING = 1e-7  # by which a point that is put on the ball's surface can miss it in float32
PUSH = 1.001  # A point on the boundary itself can change its label with the batch that it is in.


@dataclass(kw_only=True)
class Search(State):
    """`current` is the closest point that has fooled the target."""

    distance: Tensor  # of `current`; infinite until there is such a point

    def ask(self, batch: Batch, points: Tensor, where: Tensor | None = None) -> Tensor:
        """Whether each image's point fools the target. An image that is about to be claimed asks nothing."""
        where = self.searching(batch) if where is None else where & self.searching(batch)
        fooled = batch.is_adversarial(batch.oracle.labels(points, where=where)) & where & ~batch.oracle.exhausted
        distance = batch.threat.distance(points, batch.clean)
        if (closer := fooled & (distance < self.distance)).any():
            self.current = points.where(per_image(closer), self.current)
            self.distance = distance.where(closer, self.distance)
        return fooled

    def searching(self, batch: Batch) -> Tensor:
        """Until a point is in the ball. With no radius, until one query is left, which `claim` needs."""
        if math.isinf(batch.threat.epsilon):
            return (batch.oracle.remaining > 1) | self.distance.isinf()
        return self.distance > batch.threat.epsilon + ROUNDING

    def claim(self, batch: Batch) -> Tensor:
        done = ~self.searching(batch)
        if math.isinf(batch.threat.epsilon) and (pushing := done & (batch.oracle.remaining > 0)).any():
            pushed = batch.clean.lerp(self.current, PUSH).clamp_(0, 1)
            holds = pushing & batch.is_adversarial(batch.oracle.labels(pushed, where=pushing))
            self.current = pushed.where(per_image(holds), self.current)
        return done
