"""Azure ML's scoring scripts, as its tutorials write them: `{"data": [[…], …]}`, with each image as one flat list."""

from pydantic_core import to_json
from torch import Tensor

from querybench.methods.services.dialect import Dialect
from querybench.methods.services.signature import Signature


class Azure(Dialect):
    names = ("azure", "azureml", "azure-ml")
    layouts = ("flat",)

    def encode(self, images: Tensor, signature: Signature) -> bytes:
        return to_json({"data": images.tolist()})
