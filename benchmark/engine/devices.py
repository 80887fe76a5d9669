"""The device that a run is on."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from string import ascii_lowercase

import torch

from querybench.benchmark.records.format import Environment
from querybench.models.errors import QuerybenchError
from querybench.models.hardware import is_out_of_memory

OTHER_BUILD = "Install a build of PyTorch that suits it (see docs/scaling.md), or use --device cpu."


def choose_device(name: str | None) -> torch.device:
    name = name.lower() if name else "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    if name.startswith("mps"):
        raise QuerybenchError(
            "Apple's GPUs are not supported: they have no float64, and nothing here has checked their rounding, "
            "on which the attacks depend. Use --device cpu."
        )
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name.startswith("cuda") and not gpus:
        raise QuerybenchError(f"No GPU can be used. {why_no_gpu()}")
    choices = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name not in choices:
        raise QuerybenchError(
            f"This machine has no device {name!r} for querybench. Use --device {' or '.join(choices)}."
        )
    device = torch.device(name)
    _check_card(device)
    return device


def why_no_gpu() -> str:
    """With the fix. `is_available` keeps the cause to itself, but starting CUDA gives it."""
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA. If this machine has a GPU: {OTHER_BUILD}"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
        return (
            f"PyTorch {torch.__version__} needs a driver for CUDA {torch.version.cuda}, and says: {cause}. "
            f"If this machine has a GPU, check its driver with nvidia-smi. {OTHER_BUILD}"
        )
    return "CUDA shows none. Check CUDA_VISIBLE_DEVICES, or use --device cpu."


def _check_card(device: torch.device) -> None:
    """PyTorch calls any card available, and fails at its first kernel. Launching one here would take memory."""
    if torch.version.hip:
        return
    card = torch.cuda.get_device_capability(device)
    built = torch.cuda.get_arch_list()
    if not any(_runs_on(code, card) for code in built):
        raise QuerybenchError(
            f"{torch.cuda.get_device_name(device)} is of the architecture sm_{card[0]}{card[1]}, but PyTorch "
            f"{torch.__version__} has kernels only for {', '.join(built)}. {OTHER_BUILD}"
        )


def _runs_on(code: str, card: tuple[int, int]) -> bool:
    """Code for sm_86 runs on later cards of the generation 8. That for compute_86 is compiled for any later card."""
    kind, _, number = code.partition("_")
    oldest = divmod(int(number.rstrip(ascii_lowercase)), 10)
    return oldest <= card and (kind == "compute" or oldest[0] == card[0])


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
