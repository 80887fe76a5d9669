"""Opens a model that is behind a URL."""

import os
import re
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import torch

from querybench.benchmark.own_model.feeding import PLAIN, Feeding, feeding_of
from querybench.benchmark.own_model.opened import Opened, describe_opened
from querybench.benchmark.own_model.options import Options
from querybench.methods.services.dialect import dialect_for
from querybench.methods.services.exchange import hang_up, new_session
from querybench.methods.services.labels import Labels
from querybench.methods.services.scoring import ScoringService
from querybench.methods.services.transport import CONCURRENCY
from querybench.models.errors import QuerybenchError
from querybench.models.user.class_list import read_classes

BATCH_SIZE = 64
HEADERS_VARIABLE = "QUERYBENCH_HEADERS"
HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([!-~][ -~]*)", re.ASCII)


def open_service(url: str, cleanup: ExitStack, options: Options) -> Opened:
    if not _is_address(url):
        raise QuerybenchError(
            "The model's URL must have the form https://host/path, or http://host/path. In a password, write / as %2F."
        )
    cleanup.callback(hang_up, session := new_session())
    headers = _headers()
    session.headers.update(headers)
    if "authorization" in map(str.lower, headers):
        session.auth = lambda request: request  # Otherwise requests lets ~/.netrc replace that header.
    service = ScoringService(
        url=url,
        session=session,
        dialect=dialect_for(url, options.dialect),
        labels=Labels(*read_classes(options.classes), options.abstain),
        batch_size=options.batch_size or BATCH_SIZE,
        concurrency=options.concurrency or CONCURRENCY,
        rate=options.rate,
        channels_last=options.channels_last,
    )
    service.introduce()
    signature, labels, ranks = service.signature, service.labels, service.dialect.ranks
    opened = replace(
        from_service(service),
        dtype=signature.dtype if signature.dtype.is_floating_point else torch.float32,
        channels=signature.channels,
        size=signature.size,
        classes=labels.count if ranks else None,
        class_names=labels.known_names if ranks and not labels.given else (),
    )
    return _in_8_bits(opened, service, options) if service.takes_8_bits else opened


def _in_8_bits(opened: Opened, service: ScoringService, options: Options) -> Opened:
    """The service makes the levels itself, from pixels in [0, 1]. A user may well say that it wants 0 to 255."""
    feeding = replace(feeding_of(options, opened), bgr=False, channels_last=False)
    if feeding == Feeding(input_range="0-255"):
        return replace(opened, call=lambda levels: service.answers(levels / 255))
    if feeding != PLAIN:
        raise QuerybenchError(
            f"The service takes 8-bit images, which are sent as they are. Leave out {feeding.options}."
        )
    return opened


def from_service(service: ScoringService) -> Opened:
    # The user name, the path and the query may each hold a key, so only the host is ever shown.
    ingredient = describe_opened(f"the service at {urlsplit(service.url).hostname}", "a scoring service", service.url)
    return Opened(call=service.answers, ingredient=ingredient, service=service)


def _is_address(url: str) -> bool:
    try:
        address = urlsplit(url)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False


def _headers() -> dict[str, str]:
    lines = [line.strip() for line in os.environ.get(HEADERS_VARIABLE, "").splitlines() if line.strip()]
    matches = [HEADER.fullmatch(line) for line in lines]
    if None in matches:
        raise QuerybenchError(
            f"Line {matches.index(None) + 1} of {HEADERS_VARIABLE} is no header. "
            "Write one to a line, in ASCII, as in `Authorization: Bearer KEY`."
        )
    return {match[1]: match[2] for match in matches if match}
