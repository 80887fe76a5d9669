"""One PNG as the body, answered with the top few labels and their scores, as by TorchServe and Hugging Face."""

from typing import Any

import torch
from torch import Tensor

from querybench.methods.services.dialect import Dialect, Fetch, png_of
from querybench.methods.services.signature import Signature


class Upload(Dialect):
    names = ("upload", "torchserve", "huggingface", "hugging-face")
    address = r"/predictions/[^/]+(/[^/]+)?$|^[^/]+\.(endpoints\.huggingface\.cloud|huggingface\.co)(/|$)"
    content_type = "image/png"
    layouts = ("file",)
    ranks = True

    def signature(self, path: str, fetch: Fetch) -> Signature:
        return Signature(layout="file", dtype=torch.uint8, batch=1)

    def encode(self, images: Tensor, signature: Signature) -> bytes:
        return png_of(images[0])

    def decode(self, document: Any, count: int) -> list[Any]:
        return [document]
