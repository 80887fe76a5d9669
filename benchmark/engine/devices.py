"""The device that a run is on."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version

import torch

from querybench.benchmark.records.format import Environment
from querybench.models.errors import QuerybenchError
from querybench.models.hardware import is_out_of_memory as is_out_of_memory


def choose_device(name: str | None) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    choices = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    name = name.lower() if name else "cuda" if gpus else "cpu"
    if name not in choices:
        raise QuerybenchError(
            f"This machine has no device {name!r} for querybench. Use --device {' or '.join(choices)}."
        )
    return torch.device(name)


def device_of_worker(device: torch.device, worker: int) -> torch.device:
    """Workers take the GPUs in turn, unless one was named. With several to a GPU, one fills another's thin passes."""
    if device.type != "cuda":
        return device
    device = torch.device("cuda", worker % torch.cuda.device_count()) if device.index is None else device
    torch.cuda.set_device(device)  # Otherwise each worker would also take memory on the first.
    return device


def describe_environment(device: torch.device, batch_size: int, runtime: str | None = None) -> Environment:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    versions = {package: version(package) for package in ("querybench", "torch", "numpy")}
    versions |= {runtime: import_module(runtime).__version__} if runtime else {}
    return Environment(
        device=hardware,
        batch_size=batch_size,
        runtime=runtime or "as given",
        versions={**versions, "python": platform.python_version()},
    )


@contextmanager
def explaining_memory(fix: str = "Go on with a smaller --batch-size, such as 50.") -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise QuerybenchError(f"The device ran out of memory. {fix}") from error
