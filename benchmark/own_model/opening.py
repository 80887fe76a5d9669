"""Opens a model in any of the forms in which a user can name it. Nothing here asks it anything."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from querybench.benchmark.own_model.opened import Opened, describe_opened
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.services import from_service, open_service
from querybench.benchmark.records.format import Grade
from querybench.benchmark.training.provenance import describe_model
from querybench.methods.remote import RemoteClassifier
from querybench.models.datasets import DATASETS
from querybench.models.errors import QuerybenchError
from querybench.models.folding import folded
from querybench.models.registry import get_model
from querybench.models.storage import file_checksum
from querybench.models.tensors import tensor_checksum
from querybench.models.user.code import blaming, load_named, names_code
from querybench.models.user.onnx_file import OnnxClassifier

WEIGHT_SUFFIXES = (".pt", ".pth", ".th", ".tar", ".ckpt", ".bin", ".safetensors", ".pkl", ".h5", ".keras")


def open_model(spec: ModelSpec, device: torch.device, cleanup: ExitStack, options: Options | None = None) -> Opened:
    if isinstance(spec, RemoteClassifier):
        return replace(from_service(spec), classes=spec.classes)
    if callable(spec):
        name = getattr(spec, "__name__", type(spec).__name__)
        return _open_callable(spec, name, "given from Python", "", device, cleanup)
    if not isinstance(spec, str | os.PathLike):
        raise QuerybenchError(f"A {type(spec).__name__} is no model. Give a module, a function, a name or a path.")
    text = os.fspath(spec).strip()
    if "://" in text:
        return open_service(text, cleanup, options or Options())
    if names_code(text):
        return _open_factory(text, device, cleanup)
    if text.lower().endswith(".onnx"):
        return _open_onnx(Path(text).expanduser(), device)
    if text.lower().endswith(WEIGHT_SUFFIXES):
        raise QuerybenchError(
            f"{text} holds weights, which do not say what network or preprocessing they belong to. "
            "Write a function that returns the loaded model, and name it as file.py:function."
        )
    if re.search(r"[/?@]|:\d+$", text):  # It is not quoted, as an address may hold a key.
        raise QuerybenchError(
            "The model is no registry name, file.py:function or .onnx file. Begin a URL with https://."
        )
    return _open_registered(text, device)


def _open_registered(name: str, device: torch.device) -> Opened:
    model = get_model(name)
    if model.dataset is None and not model.is_classifier:
        raise QuerybenchError(
            f"{name} gives an embedding, and no class scores. Name weights that were fine-tuned to classify, "
            "or add a head in a function and name that as file.py:function."
        )
    loaded = model.load(device)
    channels, *size = DATASETS[model.dataset].shape if model.dataset else (3, *model.preprocessing.size)
    return Opened(
        call=folded(loaded.classifier) if model.is_classifier else loaded.classifier,
        ingredient=describe_model(loaded, Grade.STAND_IN),
        channels=channels,
        size=(size[0], size[1]),
        preprocessing=None if model.dataset else model.preprocessing,
    )


def _open_factory(text: str, device: torch.device, cleanup: ExitStack) -> Opened:
    path, model = load_named(text)
    name = f"{path.name}:{text.rpartition(':')[2]}"
    if callable(model) and not isinstance(model, nn.Module):
        with blaming(f"Calling {name}", "It must take no arguments and return the model."):
            model = model()
    if not callable(model):
        raise QuerybenchError(f"{name} gave a {type(model).__name__}. Make it return a torch.nn.Module.")
    return _open_callable(model, name, "a Python file", file_checksum(path), device, cleanup)


def _open_callable(
    model: Callable[[Tensor], object], name: str, source: str, code: str, device: torch.device, cleanup: ExitStack
) -> Opened:
    if not isinstance(model, nn.Module):
        return Opened(call=model, ingredient=describe_opened(name, source, code))
    tensors = list(chain(model.parameters(), model.buffers()))
    # A caller's module goes back to the device and the modes that it came with.
    if tensors:
        cleanup.callback(model.to, tensors[0].device)
    # A frozen TorchScript module has no mode, and a program from torch.export refuses to change its own.
    modes = {module: module.training for module in model.modules() if hasattr(module, "training")}
    for module, training in modes.items():
        cleanup.callback(setattr, module, "training", training)
    with suppress(NotImplementedError):
        model.eval()
        cleanup.callback(model.train, modes.get(model, False))
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    weights = tensor_checksum(tensor.detach() for tensor in tensors if not tensor.is_quantized)
    return Opened(
        call=model.to(device),
        ingredient=describe_opened(name, source, code, weights),
        dtype=dtype,
        has_weights=bool(tensors),
    )


def _open_onnx(path: Path, device: torch.device) -> Opened:
    if not path.is_file():
        raise QuerybenchError(f"There is no file {path}. Check the path, which is relative to the current folder.")
    model = OnnxClassifier(path, device)
    ingredient = describe_opened(path.name, "an ONNX file", file_checksum(path))
    if device.type == "cuda" and not model.on_gpu:
        title = f"{path.name}, run on the CPU for want of a working onnxruntime-gpu"
        ingredient = ingredient.model_copy(update={"title": title})
    return Opened(
        call=model,
        ingredient=ingredient,
        dtype=model.dtype,
        channels=model.channels,
        size=model.size,
        has_weights=True,
        fixed_batch=model.batch or 1,
    )
