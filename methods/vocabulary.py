"""Words that records share with the engine. They stand apart so that reading a record does not import PyTorch."""

from typing import Literal

Norm = Literal["l2", "linf"]
Goal = Literal["untargeted", "targeted"]
# Under "paper" the budget is on queries, and some success checks are free. Under "strict" it is on calls.
Counting = Literal["paper", "strict"]
Access = Literal["scores", "labels"]

PUBLISHED_EPSILON: dict[Norm, float] = {"l2": 4.6, "linf": 8 / 255}
