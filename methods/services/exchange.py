"""One request and its reply, within a size limit and a deadline."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import requests
from requests.adapters import HTTPAdapter
from urllib3 import exceptions

from querybench.methods.services.quoting import quote, secrets_of

MAX_REPLY_BYTES = 2**26  # once unpacked; twice the probabilities of 21,843 classes for 64 images
PIECE_BYTES = 2**16
MAX_CONNECTIONS = 256
THREAD = "querybench request"

# urllib3 logs whole URLs, which may hold a key.
for module in ("connection", "connectionpool", "response"):
    logging.getLogger(f"urllib3.{module}").addFilter(lambda record: record.threadName != THREAD)


@dataclass(frozen=True)
class Request:
    url: str = field(repr=False)
    body: bytes | None = field(default=None, repr=False)  # Without one it is a GET.
    content_type: str | None = None
    images: int = 0


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    request: requests.PreparedRequest
    body: bytes = field(repr=False)

    def quote(self, text: str) -> str:
        """The only way in which a service's words may reach the user."""
        return quote(text, secrets_of(self.request))


@dataclass(frozen=True)
class Failure:
    """It holds no exception, as those of requests name the URL."""

    what: str
    passing: bool = False
    sent: bool = True
    silence: bool = False


def new_session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=MAX_CONNECTIONS))
    return session


def hang_up(session: requests.Session) -> None:
    """Close the connections that it keeps. Its own `close` leaves them to the garbage collector."""
    for pools in [each.poolmanager.pools for each in session.adapters.values() if isinstance(each, HTTPAdapter)]:
        for key in pools.keys():  # noqa: SIM118 (it cannot be iterated)
            pools.pop(key).close()


def exchange(session: requests.Session, request: Request, timeout: float) -> Reply | Failure:
    """`timeout` limits each silence, and the time from a reply's headers to its end."""
    results: list[Reply | Failure] = []
    try:
        session.request(
            "GET" if request.body is None else "POST",
            request.url,
            data=request.body,
            headers={"Content-Type": request.content_type, "Accept": "application/json"},
            timeout=timeout,
            allow_redirects=False,
            stream=True,
            # Afterwards is too late: requests reads all of a redirect's body, even if it does not follow it.
            hooks={"response": lambda response, **_: results.append(_read(response, timeout))},
        )
    except Exception as error:
        return results.pop() if results else _explain(error, timeout)
    return results.pop()


def _read(response: requests.Response, timeout: float) -> Reply | Failure:
    body, deadline = bytearray(), time.monotonic() + timeout
    with response:
        while piece := response.raw.read1(PIECE_BYTES, decode_content=True):
            body += piece
            if len(body) > MAX_REPLY_BYTES:
                return Failure(f"sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB")
            if time.monotonic() > deadline:
                return Failure(f"did not finish its reply within {timeout:g} s")
    return Reply(response.status_code, response.headers, response.request, bytes(body))


def _explain(error: Exception, timeout: float) -> Failure:
    cause = error.args[0] if error.args else None
    # urllib3 raises this for what goes wrong while it connects.
    unconnected = isinstance(cause, exceptions.MaxRetryError)
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Failure("has a certificate that is not trusted, so REQUESTS_CA_BUNDLE may lack its issuer", sent=False)
    if unconnected:
        return Failure("could not be reached", passing=True, sent=False)
    if isinstance(error, requests.Timeout | exceptions.TimeoutError):
        return Failure(f"did not answer within {timeout:g} s", passing=True, silence=True)
    if isinstance(error, requests.ConnectionError | exceptions.ProtocolError | exceptions.SSLError):
        return Failure("broke off", passing=True)
    if isinstance(error, exceptions.DecodeError):
        return Failure("sent a reply that cannot be unpacked")
    return Failure(f"cannot be asked ({type(error).__name__})", sent=False)
