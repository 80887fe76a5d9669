"""Runs users' own Python files, which they name as `file.py:name`."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from querybench.models.errors import QuerybenchError, unknown_name
from querybench.models.storage import file_checksum


def names_code(text: str) -> bool:
    return text.lower().endswith(".py") or text.rpartition(":")[0].lower().endswith(".py")


def existing_file(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_file():
        raise QuerybenchError(f"There is no file {text}. Check the path, which is relative to the current folder.")
    return path


def load_named(text: str) -> tuple[Path, object]:
    """The file and the object of `file.py:name`. The file is run anew, as what it loads may have changed."""
    file, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    path = existing_file(file).resolve()
    if not name:
        raise QuerybenchError(f"Say what to take from {file}, as in {file}:NAME.")
    module = _run(path)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise unknown_name(f"function or class in {file}", name, own, f"It defines: {', '.join(own) or 'nothing'}.")
    return path, getattr(module, name)


def build_named(text: str) -> tuple[Path, str, Callable[..., Any]]:
    """The file of `file.py:build`, that text without its folder, and the model that it is or returns."""
    path, model = load_named(text)
    name = f"{path.name}:{text.rpartition(':')[2]}"
    if callable(model) and not isinstance(model, torch.nn.Module):
        with blaming(f"Calling {name}", "It must take no arguments and return the model."):
            model = model()
    if not callable(model):
        raise QuerybenchError(f"{name} gave a {type(model).__name__}. Make it return a torch.nn.Module.")
    return path, name, model


def _run(path: Path) -> ModuleType:
    # Under its own name, a user's models.py or random.py could take the place of another module.
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{file_checksum(path)[-8:]}", path)
    if not spec or not spec.loader:
        raise QuerybenchError(f"Python does not take {path.name} for code. End its name with .py in small letters.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # As for a script, so that it can import its neighbours.
    with blaming(f"Running {path.name}"):
        spec.loader.exec_module(module)
    return module


@contextmanager
def blaming(action: str, fix: str = "") -> Iterator[None]:
    """Turn a failure of a user's code into one line that says where it happened."""
    try:
        yield
    except (QuerybenchError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not _is_library(frame.filename)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        cause = " ".join(str(error).split())[:500].rstrip(".")
        raise QuerybenchError(f"{action} failed{place} with {type(error).__name__}: {cause}. {fix}".strip()) from error


def _is_library(file: str) -> bool:
    roots = Path(sys.prefix) / "lib", Path(sys.base_prefix) / "lib"
    ours = (Path(__file__).parents[2] / package for package in ("models", "methods", "benchmark"))
    return file.startswith("<") or any(Path(file).is_relative_to(root) for root in (*roots, *ours))
