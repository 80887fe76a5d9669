"""Runs networks that are only asked through onnxruntime.

On a CPU that is several times as fast on a few images, and gives an image the same bits in any batch.
"""

import hashlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from querybench.methods.targets.target import Local, Target
from querybench.methods.targets.tolerance import are_leading
from querybench.models.onnx_session import open_session
from querybench.models.storage import staged, weights_folder

AGREEMENT = 2e-5  # of the largest output; by so much a compiled network may differ from its module
NOT_COMPILED = "{} is not compiled. In PyTorch it takes up to three times as long."
STANDARD_OUTPUT = 1
PASS_VALUES = 8 * 3 * 32 * 32  # for each thread; more would leave the cache


class Compiled(nn.Module):
    def __init__(self, model: bytes, largest_pass: int) -> None:
        super().__init__()
        self._session, self._threads = open_session(model, torch.device("cpu")), torch.get_num_threads()
        self.outputs, self._largest_pass = [output.name for output in self._session.get_outputs()], largest_pass

    def forward(self, pixels: Tensor, output: int = 0) -> Tensor:
        images, results = np.ascontiguousarray(pixels.detach().numpy()), []
        size = min(self._largest_pass, max(1, self._threads * PASS_VALUES // images[0].size))
        for part in (images[first : first + size] for first in range(0, len(images), size)):
            (result,) = self._session.run([self.outputs[output]], {"pixels": part})
            squeezed = result.ndim < 2 or len(result) != len(part)
            results.append(result.reshape(len(part), -1) if squeezed else result)
        return torch.from_numpy(results[0] if len(results) == 1 else np.concatenate(results))


class _Flat(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.training = module, False

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self.module(pixels.clone())
        return tuple(leaf for leaf in tree_leaves(getattr(output, "logits", output)) if isinstance(leaf, Tensor))


def compile_module(
    module: nn.Module, examples: Tensor, expected: Tensor, cache: Path | None = None, largest_pass: int = sys.maxsize
) -> Compiled | None:
    """The module as traced on two examples, if that gives all their `expected` outputs, alone and together."""
    try:
        model = cache.read_bytes() if cache and cache.exists() else _export(module, examples[[0, -1]])
        compiled = Compiled(model, largest_pass)
        slack = _slack(expected).flatten()
        for number, name in enumerate(compiled.outputs):
            together, alone = (compiled(part, number).flatten() for part in (examples, examples[:1]))
            fits = together.dtype == expected.dtype and len(together) == expected.numel()
            if fits and ((together - expected.flatten()).abs() <= slack).all():
                compiled.outputs = [name]
                break
        else:
            return None
    except Exception:  # The exporter and the runtime raise all kinds on an operation that they lack.
        return None
    if cache and not cache.exists():
        with suppress(OSError), staged(cache) as draft:
            draft.write_bytes(model)
    return compiled if ((together[: len(alone)] - alone).abs() <= slack[: len(alone)]).all() else None


def _slack(expected: Tensor) -> Tensor:
    """For each value. One that is masked with -1e9 must not excuse the others."""
    sizes = expected.abs()
    return AGREEMENT * sizes.maximum(sizes.where(are_leading(expected), 0).max()).clamp(min=1)


@contextmanager
def _without_output() -> Iterator[None]:
    """An export that fails prints its whole graph from C++, which would land in the JSON of `--json`."""
    kept = os.dup(STANDARD_OUTPUT)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), STANDARD_OUTPUT)
        yield
    finally:
        os.dup2(kept, STANDARD_OUTPUT)
        os.close(kept)


def _export(module: nn.Module, examples: Tensor) -> bytes:
    file: Any = io.BytesIO()
    # The exporter that traces is deprecated, but takes a tenth of a second where its successor takes five.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _without_output():
        torch.onnx.export(
            _Flat(module),
            (examples,),
            file,
            input_names=["pixels"],
            dynamic_axes={"pixels": {0: "images"}},
            opset_version=18,
            training=torch.onnx.TrainingMode.PRESERVE,
            dynamo=False,
        )
    return bytes(file.getvalue())


def fastest(network: nn.Module, like: Tensor, checksum: str | None = None) -> nn.Module:
    """One of querybench's own networks, for inputs `like` these. Of a randomised one, the other parts are compiled."""
    if like.device.type != "cpu" or network.training or getattr(network, "random_weights", False):
        return network
    examples = torch.rand(3, *like.shape[1:], generator=torch.Generator().manual_seed(0))
    if not getattr(network, "randomised", False):
        key = hashlib.sha256(f"{checksum} {like.shape[1:]} {network} {torch.__version__}".encode()).hexdigest()[:16]
        with torch.no_grad():
            expected = network(examples)
        cache = weights_folder() / "compiled" / f"{key}.onnx" if checksum else None
        return compile_module(network, examples, expected, cache) or network
    network, inputs = deepcopy(network), {}
    hooks = [
        part.register_forward_pre_hook(lambda part, given: inputs.update({part: given[0]}))
        for part in network.children()
    ]
    network(examples, [torch.Generator()] * len(examples))
    for hook in hooks:
        hook.remove()
    for name, part in network.named_children():
        network.set_submodule(name, fastest(part, inputs[part], checksum and f"{checksum} {name}"))
    return network


def compiled_target(target: Local, like: Tensor, checksum: str) -> Target:
    """`target` stays, to verify the successes."""
    network = target.classifier
    if target.dtype != torch.float32 or not isinstance(network, nn.Module):
        return target
    if (faster := fastest(network, like, checksum)) is network:
        return target
    return Local(faster, pass_size=target.pass_size, counter=target.counter, runtime="onnxruntime", as_given=target)
