"""The Open Inference Protocol of KServe, Triton and MLServer, with tensors in JSON."""

from base64 import b64encode
from typing import Any

import numpy as np
import torch
from pydantic_core import to_json
from torch import Tensor

from querybench.methods.services.dialect import Dialect, Fetch, png_of
from querybench.methods.services.signature import Signature, only_input
from querybench.methods.services.tables import entries_in

TYPES = {
    "FP16": torch.float16,
    **dict.fromkeys(("FP32", "FP64"), torch.float32),
    **dict.fromkeys(("UINT8", "INT16", "INT32", "INT64", "BYTES"), torch.uint8),
}


class OpenInference(Dialect):
    names = ("open-inference", "oip", "kserve", "triton", "mlserver")
    address = r"/v2/models/.+/infer$"
    layouts = ("channels first", "channels last", "flat")
    _name, _datatype = "input", "FP32"  # A model that is served from Python code often has no metadata.

    def signature(self, path: str, fetch: Fetch) -> Signature:
        match fetch(model := path.removesuffix("/infer")):
            case {"inputs": [_, *_] as inputs}:
                tensor = only_input(inputs, "datatype", TYPES)
            case _:
                return Signature()
        self._name, self._datatype = tensor["name"], tensor["datatype"]
        match fetch(f"{model}/config"):  # Triton's extension. Its metadata show any limit above 0 as -1.
            case {"max_batch_size": int(most)} if most > 0:
                self.most_images = most
        if self._datatype == "BYTES":
            return Signature(layout="file", dtype=torch.uint8)
        return Signature.of(tensor["shape"], TYPES[self._datatype])

    def encode(self, images: Tensor, signature: Signature) -> bytes:
        files = signature.layout == "file"
        data = [b64encode(png_of(image)) for image in images] if files else images.flatten().tolist()
        shape = images.shape[: 1 if files else None]
        return to_json({"inputs": [{"name": self._name, "shape": [*shape], "datatype": self._datatype, "data": data}]})

    def decode(self, document: Any, count: int) -> list[Any]:
        # The data may be flat or nested, and a single image's need have no axis for the batch.
        outputs = {
            output["name"]: np.array(output["data"], object).reshape([1] * (count == 1) + output["shape"]).tolist()
            for output in document["outputs"]
        }
        return entries_in(outputs, count)
