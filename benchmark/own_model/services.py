"""Opens a model that is behind a URL."""

import os
import re
from contextlib import ExitStack
from urllib.parse import urlsplit

import requests

from querybench.benchmark.own_model.opened import Opened, describe_opened
from querybench.benchmark.own_model.options import Options
from querybench.methods.targets.transport import ScoringService
from querybench.models.errors import QuerybenchError

HEADERS_VARIABLE = "QUERYBENCH_HEADERS"
HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([!-~][ -~]*)", re.ASCII)


def open_service(url: str, cleanup: ExitStack, options: Options) -> Opened:
    try:
        address = urlsplit(url)
    except ValueError:
        address = urlsplit("")
    if address.scheme not in ("http", "https") or not address.hostname:
        raise QuerybenchError("The model's URL must have the form https://host/path, or http://host/path.")
    session = cleanup.enter_context(requests.Session())
    headers = _headers()
    session.headers.update(headers)
    if "authorization" in map(str.lower, headers):
        session.auth = lambda request: request  # Otherwise requests lets ~/.netrc replace that header.
    return from_service(ScoringService(url=url, session=session))


def from_service(service: ScoringService) -> Opened:
    # The user name, the path and the query may each hold a key, so only the host is ever shown.
    ingredient = describe_opened(f"the service at {urlsplit(service.url).hostname}", "a scoring service", service.url)
    return Opened(call=service.answers, ingredient=ingredient, service=service)


def _headers() -> dict[str, str]:
    lines = [line.strip() for line in os.environ.get(HEADERS_VARIABLE, "").splitlines() if line.strip()]
    matches = [HEADER.fullmatch(line) for line in lines]
    if None in matches:
        raise QuerybenchError(
            f"Line {matches.index(None) + 1} of {HEADERS_VARIABLE} is no header. "
            "Write one to a line, in ASCII, as in `Authorization: Bearer KEY`."
        )
    return {match[1]: match[2] for match in matches if match}
