"""Opens a model in any of the forms in which a user can name it. Nothing here asks it anything."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from querybench.benchmark.own_model.opened import Opened, describe_opened
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.services import from_service, open_service
from querybench.benchmark.records.format import Grade
from querybench.benchmark.training.provenance import describe_model
from querybench.methods.remote import RemoteClassifier
from querybench.models.classifier import Classifier
from querybench.models.datasets import DATASETS
from querybench.models.errors import QuerybenchError
from querybench.models.folding import folded
from querybench.models.registry import get_model
from querybench.models.storage import file_checksum
from querybench.models.tensors import tensor_checksum
from querybench.models.user.borrowing import borrowed
from querybench.models.user.code import existing_file, load_named, names_code
from querybench.models.user.declared import Pretrained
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
        code = load_named(text, build=True)
        return _open_callable(code.value, code.name, "a Python file", " ".join(code.checksums), device, cleanup)
    if text.lower().endswith(".onnx"):
        return _open_onnx(existing_file(text), device)
    if text.lower().endswith(".pt2"):
        return _open_exported(existing_file(text), device)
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


def _open_callable(
    model: Callable[[Tensor], object], name: str, source: str, code: str, device: torch.device, cleanup: ExitStack
) -> Opened:
    if not isinstance(model, nn.Module):
        return Opened(call=model, ingredient=describe_opened(name, source, code))
    cleanup.enter_context(borrowed(model, device))
    tensors = [*model.parameters(), *model.buffers()]
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    weights = tensor_checksum(tensor.detach() for tensor in tensors if not tensor.is_quantized)
    return Opened(
        call=model,
        ingredient=describe_opened(name, source, code, weights),
        dtype=dtype,
        has_weights=bool(tensors),
    )


def _open_exported(path: Path, device: torch.device) -> Opened:
    module, takes = load_exported(path, device)
    ingredient = describe_opened(path.name, "a torch.export file", file_checksum(path))
    return Opened(call=module, ingredient=ingredient, has_weights=True, has_code=True, **vars(takes))


def _open_onnx(path: Path, device: torch.device) -> Opened:
    model = OnnxClassifier(path, device)
    ingredient = describe_opened(path.name, "an ONNX file", file_checksum(path))
    if device.type == "cuda" and not model.on_gpu:
        title = f"{path.name}, run on the CPU for want of a working onnxruntime-gpu"
        ingredient = ingredient.model_copy(update={"title": title})
    return Opened(call=model, ingredient=ingredient, has_weights=True, has_code=True, **vars(model.takes))
