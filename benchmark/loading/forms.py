"""`load_model`, the one loader for targets, columns and surrogates. A new form of model is added here."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.loading.model import UserModel, stand_in
from querybench.benchmark.loading.services import from_service, load_service
from querybench.benchmark.records.format import Grade
from querybench.benchmark.training.provenance import describe_model
from querybench.methods.remote import RemoteClassifier
from querybench.models.classifier import Classifier
from querybench.models.datasets import DATASETS
from querybench.models.errors import QuerybenchError
from querybench.models.folding import folded
from querybench.models.loading.borrowing import borrowed
from querybench.models.loading.code import existing_file, load_named, names_code
from querybench.models.loading.declared import Pretrained
from querybench.models.loading.exported import load_exported
from querybench.models.loading.hugging_face import load_hugging_face
from querybench.models.loading.onnx_file import OnnxClassifier, with_gradients
from querybench.models.loading.torchvision_library import load_torchvision
from querybench.models.registry import get_model
from querybench.models.storage import file_checksum, text_checksum
from querybench.models.tensors import tensor_checksum

ModelSource = str | os.PathLike[str] | Callable[[Tensor], object]

WEIGHT_SUFFIXES = (".pt", ".pth", ".th", ".tar", ".ckpt", ".bin", ".safetensors", ".pkl", ".h5", ".keras")


def load_model(
    source: ModelSource, device: torch.device, cleanup: ExitStack, spec: RunSpec | None = None, *, fold: bool = True
) -> UserModel:
    """It is shown no image. `cleanup` gives a caller's module back as it came, and hangs up on a service.

    With `fold`, the batch norms of a registered classifier are folded into its convolutions.
    """
    if isinstance(source, RemoteClassifier):
        return replace(from_service(source), classes=source.classes)
    if callable(source):
        name = getattr(source, "__name__", type(source).__name__)
        return _from_callable(source, name, "given from Python", "", device, cleanup)
    if not isinstance(source, str | os.PathLike):
        raise QuerybenchError(f"A {type(source).__name__} is no model. Give a module, a function, a name or a path.")
    text = os.fspath(source).strip()
    if "://" in text:
        return load_service(text, cleanup, spec or RunSpec())
    if text.startswith("hf:"):
        return _from_library(load_hugging_face(text.removeprefix("hf:")), device)
    if text.startswith("torchvision:"):
        return _from_library(load_torchvision(text.removeprefix("torchvision:")), device)
    if names_code(text):
        return _from_code(text, device, cleanup)
    if text.lower().endswith(".onnx"):
        return _from_onnx(existing_file(text), device)
    if text.lower().endswith(".pt2"):
        return _from_export(existing_file(text), device)
    if _is_folder_for_transformers(text):
        return _from_library(load_hugging_face(text), device)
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
    return _from_registry(text, device, fold)


def names_a_path(text: str) -> bool:
    return names_code(text) or text.lower().endswith((".onnx", ".pt2")) or _is_folder_for_transformers(text)


def _is_folder_for_transformers(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(f"{text}/config.json"))  # noqa: PTH111, PTH113 (these never raise)


def _from_registry(name: str, device: torch.device, fold: bool) -> UserModel:
    model = get_model(name)
    if model.dataset is None and not model.is_classifier:
        raise QuerybenchError(
            f"{name} gives an embedding, and no class scores. Name weights that were fine-tuned to classify, "
            "or add a head in a function and name that as file.py:function."
        )
    loaded = model.load(device)
    channels, height, width = DATASETS[model.dataset].shape if model.dataset else (3, *model.preprocessing.size)
    return UserModel(
        call=folded(loaded.classifier) if fold and model.is_classifier else loaded.classifier,
        ingredient=describe_model(loaded, Grade.STAND_IN),
        channels=channels,
        size=(height, width),
        resize=None if model.dataset else model.preprocessing.resize,
        class_names=model.class_names(),
    )


def _from_library(model: Pretrained, device: torch.device) -> UserModel:
    classifier = Classifier(model.network, model.preprocessing, channels_last=False).eval().requires_grad_(False)
    weights = tensor_checksum([*classifier.state_dict().values(), classifier.mean, classifier.std])
    return UserModel(
        call=classifier.to(device),
        ingredient=stand_in(model.name, model.source, weights, model.settings),
        channels=3,
        size=model.preprocessing.size,
        resize=model.pipeline,
        always_resizes=True,
        class_names=model.class_names,
    )


def _from_code(text: str, device: torch.device, cleanup: ExitStack) -> UserModel:
    code = load_named(text, build=True)
    model = _from_callable(code.value, code.name, "a Python file", " ".join(code.checksums), device, cleanup)
    if len(code.checksums) == 1:
        return replace(model, code=code)
    former = text_checksum(file_checksum(code.path), *_weights_checksum(code.value))
    return replace(model, code=code, former_checksum=former)


def _from_callable(
    model: Callable[..., object], name: str, source: str, code: str, device: torch.device, cleanup: ExitStack
) -> UserModel:
    if isinstance(model, nn.Module):
        cleanup.enter_context(borrowed(model, device))
    tensors = _tensors_of(model)
    return UserModel(
        call=model,
        ingredient=stand_in(name, source, code, *_weights_checksum(model)),
        dtype=next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32),
        has_weights=bool(tensors),
    )


def _tensors_of(model: object) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()] if isinstance(model, nn.Module) else []


def _weights_checksum(model: object) -> list[str]:
    """A function has none."""
    if not isinstance(model, nn.Module):
        return []
    return [tensor_checksum(tensor.detach() for tensor in _tensors_of(model) if not tensor.is_quantized)]


def _from_export(path: Path, device: torch.device) -> UserModel:
    module, takes = load_exported(path, device)
    ingredient = stand_in(path.name, "a torch.export file", file_checksum(path))
    return UserModel(call=module, ingredient=ingredient, has_weights=True, is_whole_file=True, **vars(takes))


def _from_onnx(path: Path, device: torch.device) -> UserModel:
    session = OnnxClassifier(path, device)
    ingredient = stand_in(path.name, "an ONNX file", file_checksum(path))
    model = UserModel(
        call=session,
        ingredient=ingredient,
        has_weights=True,
        is_whole_file=True,
        convert=partial(with_gradients, path, device),
        **vars(session.takes),
    )
    if device.type != "cuda" or session.on_gpu:
        return model
    return replace(
        model,
        ingredient=ingredient.model_copy(update={"title": f"{path.name}, run on the CPU"}),
        warning=f"{path.name} runs on the CPU, which is far slower. For the GPU, install onnxruntime-gpu.",
    )
