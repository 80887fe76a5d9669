"""Checksums of tensors, and checkpoints."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from querybench.models.storage import staged


def tensor_checksum(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()}"


def save_state(state: dict[str, Any], path: Path) -> None:
    """A checkpoint, for `torch.load`."""
    with staged(path) as draft:
        try:
            torch.save(state, draft)
        except RuntimeError as error:  # This is how PyTorch reports a full disk.
            raise OSError(f"Could not write {path}") from error
