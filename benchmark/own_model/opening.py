"""Opens a model in any of the forms in which a user can name it. Nothing here asks it anything."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from inspect import signature
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from querybench.benchmark.own_model.opened import Opened, describe_opened
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.services import from_service, open_service
from querybench.benchmark.records.format import Grade, Ingredient
from querybench.benchmark.training.provenance import describe_model
from querybench.methods.remote import RemoteClassifier
from querybench.models.classifier import Classifier
from querybench.models.datasets import DATASETS
from querybench.models.errors import QuerybenchError
from querybench.models.folding import folded
from querybench.models.registry import get_model
from querybench.models.storage import file_checksum
from querybench.models.tensors import tensor_checksum
from querybench.models.user.code import build_named, names_code
from querybench.models.user.declared import Input, Pretrained
from querybench.models.user.exported import load_exported
from querybench.models.user.hugging_face import load_hugging_face
from querybench.models.user.onnx_file import OnnxClassifier
from querybench.models.user.torchvision_library import load_torchvision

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
    if text.startswith("hf:"):
        return _open_pretrained(load_hugging_face(text.removeprefix("hf:")), device)
    if text.startswith("torchvision:"):
        return _open_pretrained(load_torchvision(text.removeprefix("torchvision:")), device)
    if names_code(text):
        return _open_factory(text, device, cleanup)
    if text.lower().endswith(".onnx"):
        return _open_onnx(_file(text), device)
    if text.lower().endswith(".pt2"):
        return _open_exported(_file(text), device)
    if os.path.isfile(os.path.expanduser(f"{text}/config.json")):  # noqa: PTH111, PTH113 (these never raise)
        return _open_pretrained(load_hugging_face(text), device)
    if text.lower().endswith(WEIGHT_SUFFIXES):
        raise QuerybenchError(
            f"{text} holds weights, which do not say what network or preprocessing they belong to. "
            "Write a function that returns the loaded model, and name it as file.py:function."
        )
    if re.search(r"[/?@]|:\d+$", text):  # It is not quoted, as an address may hold a key.
        raise QuerybenchError(
            "The model is no registry name, file.py:function, .onnx or .pt2 file, or folder with a config.json. "
            "Begin a URL with https://, and a name on Hugging Face with hf:."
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
        class_names=model.class_names(),
    )


def _open_pretrained(model: Pretrained, device: torch.device) -> Opened:
    classifier = Classifier(model.network, model.preprocessing, channels_last=False).eval().requires_grad_(False)
    weights = tensor_checksum([*classifier.state_dict().values(), classifier.mean, classifier.std])
    return Opened(
        call=classifier.to(device),
        ingredient=describe_opened(model.name, model.source, weights, model.settings),
        channels=3,
        size=model.preprocessing.size,
        pipeline=model.pipeline,
        class_names=model.class_names,
    )


def _open_factory(text: str, device: torch.device, cleanup: ExitStack) -> Opened:
    path, name, model = build_named(text)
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
    # A frozen TorchScript module has no mode.
    modes = {module: module.training for module in model.modules() if hasattr(module, "training")}
    for module, training in modes.items():
        cleanup.callback(setattr, module, "training", training)
    cleanup.callback(_switch, model, modes.get(model, False))
    _switch(model, False)
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    weights = tensor_checksum(tensor.detach() for tensor in tensors if not tensor.is_quantized)
    return Opened(
        call=model.to(device),
        ingredient=describe_opened(name, source, code, weights),
        dtype=dtype,
        has_weights=bool(tensors),
    )


def _switch(module: nn.Module, training: bool) -> None:
    """In some toolkits `train` starts a training run, and PyTorch's own would call it on each part."""
    if all(map(_has_switch, module.modules())):
        with suppress(NotImplementedError):  # A program from torch.export refuses to change its mode.
            module.train() if training else module.eval()
            return
    if hasattr(module, "training"):
        module.training = training
    for part in module.children():
        _switch(part, training)


def _has_switch(module: nn.Module) -> bool:
    if getattr(module.train, "__func__", None) is nn.Module.train:
        return True
    parameters = list(signature(module.train).parameters.values()) if callable(module.train) else []
    return len(parameters) == 1 and parameters[0].name == "mode" and parameters[0].default is True


def _file(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_file():
        raise QuerybenchError(f"There is no file {path}. Check the path, which is relative to the current folder.")
    return path


def _open_exported(path: Path, device: torch.device) -> Opened:
    module, takes = load_exported(path, device)
    return _opened_file(module, describe_opened(path.name, "a torch.export file", file_checksum(path)), takes)


def _open_onnx(path: Path, device: torch.device) -> Opened:
    model = OnnxClassifier(path, device)
    ingredient = describe_opened(path.name, "an ONNX file", file_checksum(path))
    if device.type == "cuda" and not model.on_gpu:
        title = f"{path.name}, run on the CPU for want of a working onnxruntime-gpu"
        ingredient = ingredient.model_copy(update={"title": title})
    return _opened_file(model, ingredient, model.takes)


def _opened_file(model: Callable[[Tensor], object], ingredient: Ingredient, takes: Input) -> Opened:
    return Opened(
        call=model,
        ingredient=ingredient,
        dtype=takes.dtype,
        channels=takes.channels,
        size=takes.size,
        channels_last=takes.channels_last,
        has_weights=True,
        fixed_batch=takes.batch or 1,
        largest_batch=takes.batch or takes.largest_batch,
    )
