"""What a service's statuses and complaints mean, and how they are told to the user."""

from contextlib import suppress

from pydantic_core import from_json
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from querybench.methods.services.exchange import (
    Failure,
    Reply,
)
from querybench.models.errors import QuerybenchError

RATE_LIMIT = 429
PASSING_FAULTS = (408, RATE_LIMIT, 500, 502, 503, 504)
TOO_LARGE, MISSHAPEN = 413, (400, 415, 422)
HINTS = {
    **dict.fromkeys(range(300, 400), ", a redirect, which is not followed as it would take your keys along"),
    **dict.fromkeys(MISSHAPEN, ", perhaps because it wants another --size, --batch-size or --dialect"),
    **dict.fromkeys((401, 403), ", so it wants a key, or another one, in QUERYBENCH_HEADERS"),
    **dict.fromkeys((404, 405), ", so the URL's path may be wrong"),
    TOO_LARGE: " to its smallest request, so it wants a smaller --size",
}
# Azure ML answers 424 for any error of the model's container, and gives that one's status and reason in headers.
MODEL_ERROR, MODEL_STATUS, MODEL_REASON = 424, "ms-azureml-model-error-statuscode", "ms-azureml-model-error-reason"
EXPLANATIONS = ("error", "message", "detail", "errorMessage")
SHORTEST_WAIT = 0.1  # seconds


class ServiceError(QuerybenchError):
    """It names no URL and has no cause, as either may hold a key."""

    def __init__(self, fault: str, fix: str = "Check it", status: int | None = None) -> None:
        super().__init__(f"The scoring service {fault}. {fix}, and run the command again to go on.")
        self.status = status


def status_of(reply: Reply) -> int:
    if (status := reply.status) != MODEL_ERROR:
        return status
    own = reply.headers.get(MODEL_STATUS, "")
    return int(own) if len(own) == 3 and own.isdecimal() and own >= "400" else 500


def explanation(reply: Reply) -> str:
    """What the service said, to be appended to a fault."""
    said = text = reply.body.decode(errors="replace")
    with suppress(ValueError, TypeError):
        said = from_json(from_json(text) if text.startswith('"{') else text)
    while isinstance(said, dict) and (key := next((key for key in EXPLANATIONS if said.get(key)), None)):
        said = said[key]
    text = said if isinstance(said, str) else text
    text = "" if text.lstrip().startswith("<") else text  # A web page would fill the quote with its markup.
    quoted = reply.quote(f"{reply.headers.get(MODEL_REASON, '')} {text}")
    return f" (“{quoted}”)" if quoted else ""


def rejection(reply: Reply) -> str:
    return f"answered with status {reply.status}{HINTS.get(status_of(reply), '')}{explanation(reply)}"


def may_have_been_seen(result: Reply | Failure) -> bool:
    """Otherwise it was turned away before any model saw it. Azure ML's 408 says that the model took too long."""
    return result.sent if isinstance(result, Failure) else status_of(result) in (200, 408) or status_of(result) >= 500


def retry_after(result: Reply | Failure) -> float | None:
    if isinstance(result, Reply):
        with suppress(KeyError, InvalidHeader, ValueError, OverflowError):
            return max(SHORTEST_WAIT, Retry().parse_retry_after(result.headers["Retry-After"]))
    return None
