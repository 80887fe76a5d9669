"""MLflow's scoring server: `{"inputs": […]}`. It tells nobody its model's signature, but checks each request by it."""

from pydantic_core import to_json
from torch import Tensor

from querybench.methods.services.dialect import Dialect
from querybench.methods.services.signature import Signature


class Mlflow(Dialect):
    names = ("mlflow",)
    address = r"/invocations$"
    layouts = ("channels first", "channels last", "flat", "grey")

    def encode(self, images: Tensor, signature: Signature) -> bytes:
        return to_json({"inputs": images.tolist()})
