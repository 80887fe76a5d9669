"""TensorFlow Serving's Predict API in its row format, `{"instances": […]}`, which KServe's first protocol shares."""

from base64 import b64encode

import torch
from pydantic_core import to_json
from torch import Tensor

from querybench.methods.services.dialect import Dialect, Fetch, png_of
from querybench.methods.services.signature import Signature, only_input

TYPES = {
    **dict.fromkeys(("DT_FLOAT", "DT_DOUBLE"), torch.float32),
    **dict.fromkeys(("DT_UINT8", "DT_INT16", "DT_INT32", "DT_INT64", "DT_STRING"), torch.uint8),
}


class TensorFlowServing(Dialect):
    names = ("tensorflow", "tensorflow-serving", "tf-serving", "tfserving")
    address = r":predict$"
    layouts = ("channels last", "channels first", "flat")

    def signature(self, path: str, fetch: Fetch) -> Signature:
        match fetch(f"{path.removesuffix(':predict')}/metadata"):
            case {"metadata": {"signature_def": {"signature_def": {"serving_default": {"inputs": dict(inputs)}}}}}:
                tensor = only_input(list(inputs.values()), "dtype", TYPES)
            case _:
                return Signature()
        if tensor["dtype"] == "DT_STRING":
            return Signature(layout="file", dtype=torch.uint8)
        shape = [int(axis["size"]) for axis in tensor["tensor_shape"].get("dim", ())]
        return Signature.of(shape, TYPES[tensor["dtype"]])

    def encode(self, images: Tensor, signature: Signature) -> bytes:
        if signature.layout == "file":
            return to_json({"instances": [{"b64": b64encode(png_of(image))} for image in images]})
        return to_json({"instances": images.tolist()})
