"""The choice of device, and the arithmetic that attacks run under."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

import torch

from querybench.benchmark.records import Environment
from querybench.models.errors import QuerybenchError

# Images attacked at once, and images in one forward pass.
BATCH_SIZES = {"cpu": 64, "cuda": 500}


def choose_device(name: str | None) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    choices = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    name = name.lower() if name else "cuda" if gpus else "cpu"
    if name not in choices:
        raise QuerybenchError(
            f"This machine has no device {name!r} for querybench. Use --device {' or '.join(choices)}."
        )
    return torch.device(name)


def describe_environment(device: torch.device) -> Environment:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    versions = {package: version(package) for package in ("querybench", "torch", "numpy")}
    return Environment(
        device=hardware, batch_size=BATCH_SIZES[device.type], versions={**versions, "python": platform.python_version()}
    )


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Turn off TF32, bfloat16 and autocast, and restore the caller's flags afterwards.

    cuDNN uses TF32 by default. Its rounding is larger than the loss differences that the attacks measure.
    """
    backends = torch.backends
    operations = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)  # type: ignore[attr-defined]
    flags: list[tuple[object, str, object]] = [(operation, "fp32_precision", "ieee") for operation in operations]
    flags += [(backends.cudnn, "benchmark", False), (backends.cudnn, "deterministic", True)]
    with ExitStack() as restore, torch.autocast(device.type, enabled=False):
        for owner, flag, value in flags:
            restore.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, value)
        yield
