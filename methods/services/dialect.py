"""A dialect encodes images and decodes answers. Each is a subclass of `Dialect` in a module of this package."""

import importlib
import io
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import urlsplit

from torch import Tensor

from querybench.methods import services
from querybench.methods.services.signature import Layout, Signature
from querybench.methods.services.tables import entries_in
from querybench.models.data.pixels import to_picture
from querybench.models.errors import unknown_name

DEFAULT = "azure"

# Gets the JSON at a path of the same service, or None if there is none.
Fetch = Callable[[str], Any]


class Dialect(ABC):
    names: ClassVar[tuple[str, ...]]  # for --dialect; the first is its own
    address: ClassVar[str | None] = None  # a pattern for the host and path of a URL that speaks it
    content_type: ClassVar[str] = "application/json"
    layouts: ClassVar[tuple[Layout, ...]]  # to try in turn, if the service does not say
    ranks: ClassVar[bool] = False  # It answers with labels and scores, and never with named outputs.
    most_images: int | None = None  # in a request

    def signature(self, path: str, fetch: Fetch) -> Signature:
        """What the service says that its model takes."""
        return Signature()

    @abstractmethod
    def encode(self, images: Tensor, signature: Signature) -> bytes:
        """The images are in the signature's layout."""

    def decode(self, document: Any, count: int) -> list[Any]:
        """An entry for each image, from the reply's JSON, or from its text if it is none."""
        return entries_in(document, count)


def png_of(levels: Tensor) -> bytes:
    to_picture(levels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def dialect_for(url: str, name: str | None = None) -> Dialect:
    for module in pkgutil.iter_modules(services.__path__):
        importlib.import_module(f"{services.__name__}.{module.name}")
    dialects: list[type[Dialect]] = Dialect.__subclasses__()
    named = {name: dialect for dialect in dialects for name in dialect.names}
    if not name:
        address = f"{urlsplit(url).hostname}{urlsplit(url).path.rstrip('/')}"
        name = next((each.names[0] for each in dialects if each.address and re.search(each.address, address)), DEFAULT)
    if not (dialect := named.get(re.sub(r"[\s_]", "-", name.strip().lower()))):
        raise unknown_name(
            "dialect", name, named, f"Use one of {', '.join(sorted(each.names[0] for each in dialects))}."
        )
    return dialect()
