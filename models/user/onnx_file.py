"""A classifier in an ONNX file, run by onnxruntime."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from querybench.models.errors import QuerybenchError
from querybench.models.onnx_session import open_session
from querybench.models.user.code import blaming
from querybench.models.user.outputs import table_of

INPUT_TYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(double)": torch.float64}


class OnnxClassifier:
    """It takes pixels in [0, 1], with the channels first or last."""

    def __init__(self, path: Path, device: torch.device) -> None:
        with blaming(f"Opening {path.name}", "Export it again."):
            self._session = open_session(path, device)
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
            found = " and ".join(f"{each.type} {each.shape}" for each in inputs)
            raise QuerybenchError(
                f"{path.name} takes {found}. Export it with one input: a batch of float images with pixels in [0, 1]."
            )
        self._input, self.dtype = inputs[0].name, INPUT_TYPES[inputs[0].type]
        self._outputs = [output.name for output in self._session.get_outputs() if output.type.startswith("tensor")]
        self.batch, *sizes = (size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape)
        self._channels_last = sizes[2] in (1, 3) and sizes[0] not in (1, 3)
        self.channels, height, width = (sizes[2], *sizes[:2]) if self._channels_last else sizes
        self.size = (height, width) if height and width else None
        self.on_gpu = "CUDAExecutionProvider" in self._session.get_providers()

    def __call__(self, pixels: Tensor) -> Tensor:
        images = (pixels.permute(0, 2, 3, 1) if self._channels_last else pixels).to("cpu", self.dtype)
        return torch.cat([self._run(part) for part in images.split(self.batch or len(images))])

    def _run(self, images: Tensor) -> Tensor:
        missing = (self.batch or len(images)) - len(images)
        feed = np.pad(images.contiguous().numpy(), [(0, missing), (0, 0), (0, 0), (0, 0)])
        outputs = self._session.run(self._outputs, {self._input: feed})
        return table_of(dict(zip(self._outputs, outputs, strict=True)), len(feed))[: len(images)]
