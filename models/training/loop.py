"""The training loop: progress, checkpoints, resumption and a stop on divergence."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from querybench.models.errors import QuerybenchError
from querybench.models.storage import staged

CHECKPOINT_SECONDS = 60.0
# The duration is estimated from these steps. The first two are slow, as they set up kernels and buffers.
TIMED_FROM, TIMED_UNTIL = 2, 5


def fit(
    module: nn.Module,
    optimiser: torch.optim.Optimizer,
    *,
    steps: int,
    loss_at: Callable[[int], Tensor],
    learning_rate_at: Callable[[int], float],
    checkpoint: Path,
    identity: str,
    title: str,
    approve: Callable[[float], None] | None = None,
) -> None:
    """Minimise `loss_at(step)`, going on from `checkpoint` if there is one.

    PyTorch's own generator is seeded from the step and restored afterwards. Augmentation and dropout therefore draw
    the same numbers whether or not training was interrupted. `identity` stands for the recipe and the data.
    `approve` gets an early estimate of the seconds left, and may raise to stop.
    """
    device = next(module.parameters()).device
    first = _resume(module, optimiser, checkpoint, identity) if checkpoint.exists() else 0
    saved_at = timed_from = time.monotonic()
    module.train()
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        tqdm(range(first, steps), title, total=steps, initial=first, unit="step", mininterval=1) as progress,
    ):
        for step in progress:
            if step == first + TIMED_FROM:
                timed_from = time.monotonic()
            if step == first + TIMED_UNTIL and approve:
                with progress.external_write_mode():
                    approve((time.monotonic() - timed_from) / (TIMED_UNTIL - TIMED_FROM) * (steps - step))
            _seed(step, device)
            for group in optimiser.param_groups:
                group["lr"] = learning_rate_at(step)
            loss = loss_at(step)
            if not math.isfinite(value := loss.item()):
                raise QuerybenchError(
                    f"Training {title} diverged at step {step}: the loss is {value}. Lower the recipe's learning rate."
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            progress.set_postfix(loss=f"{value:.3f}", refresh=False)
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS and _is_finite(module):
                _save(module, optimiser, checkpoint, identity, step + 1)
                saved_at = time.monotonic()
    module.eval()


def _seed(step: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(step)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(step)


def _is_finite(module: nn.Module) -> bool:
    return all(tensor.isfinite().all() for tensor in module.state_dict().values())


def _save(module: nn.Module, optimiser: torch.optim.Optimizer, path: Path, identity: str, step: int) -> None:
    state = {"identity": identity, "step": step, "module": module.state_dict(), "optimiser": optimiser.state_dict()}
    with staged(path) as draft:
        torch.save(state, draft)


def _resume(module: nn.Module, optimiser: torch.optim.Optimizer, path: Path, identity: str) -> int:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        same_training = state["identity"] == identity
    except Exception as error:  # A damaged file can raise nearly anything.
        raise QuerybenchError(f"{path} is damaged. Delete it to train from the start.") from error
    if not same_training:
        raise QuerybenchError(
            f"{path} comes from training on other data or with another recipe. "
            "Restore those, or delete it to train from the start."
        )
    module.load_state_dict(state["module"])
    optimiser.load_state_dict(state["optimiser"])
    return int(state["step"])
