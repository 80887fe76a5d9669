"""Sends images to an HTTP scoring service, by the JSON convention of Azure ML, and retries.

A request is `{"data": [[…], …]}`, with each image's pixels in [0, 1] as one flat list, channel after channel. The
answer has an entry for each image: the list of its class probabilities, or its label.
"""

import time
from dataclasses import dataclass, field

import numpy as np
import requests
import torch
from pydantic_core import from_json, to_json
from torch import Tensor
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from querybench.methods.targets.meter import Meter
from querybench.models.errors import QuerybenchError

PASSING_FAULTS = (408, 429, 500, 502, 503, 504)

HINTS = {
    400: ", perhaps because it wants images of another --size",
    **dict.fromkeys((401, 403), ", so it wants a key, or another one, in QUERYBENCH_HEADERS"),
    413: ", so it wants a smaller --batch-size",
}


@dataclass(kw_only=True, eq=False)
class ScoringService:
    url: str
    batch_size: int = 500
    timeout: float = 30  # seconds, to connect and between two pieces of an answer
    retries: int = 5
    first_wait: float = 0.5  # seconds; it doubles with each retry, unless the service names a time
    longest_wait: float = 120
    session: requests.Session = field(default_factory=requests.Session)
    meter: Meter = field(default_factory=Meter)

    def answers(self, pixels: Tensor) -> Tensor:
        """The numbers as they came, in float64."""
        return torch.cat([self._parse(self._post(part)) for part in pixels.split(self.batch_size)])

    def _post(self, pixels: Tensor) -> bytes:
        body, attempt = to_json({"data": pixels.flatten(1).tolist()}), 0
        while not isinstance(answer := self._try(body, len(pixels), self.first_wait * 2**attempt), bytes):
            fault, wait = answer
            if attempt == self.retries:
                raise self._refusal(f"{fault}, {attempt + 1} times in a row")
            if wait > self.longest_wait:
                raise self._refusal(f"{fault} and asks to wait {wait:,.0f} s")
            time.sleep(wait)
            attempt += 1
        return answer

    def _try(self, body: bytes, images: int, wait: float) -> bytes | tuple[str, float]:
        """The answer, or a fault that may pass and how long to wait for that."""
        self.meter.add(images)
        try:
            response = self.session.post(
                self.url,
                body,
                headers={"Content-Type": "application/json"},
                timeout=self.timeout,
                allow_redirects=False,
            )
        except requests.Timeout:
            return f"did not answer within {self.timeout:g} s", wait
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            return "could not be reached or broke off", wait
        except requests.RequestException as error:
            raise self._refusal(f"cannot be asked ({type(error).__name__})") from error
        if response.status_code == 200:
            return response.content
        if response.status_code < 500:  # Turned away, for want of a key or of quota, before any model saw it.
            self.meter.add(-images)
        fault = f"answered with status {response.status_code}"
        if response.status_code not in PASSING_FAULTS:
            raise self._refusal(fault + HINTS.get(response.status_code, ""))
        try:
            return fault, Retry().parse_retry_after(response.headers["Retry-After"])
        except (KeyError, InvalidHeader):
            return fault, wait

    def _parse(self, contents: bytes) -> Tensor:
        try:
            answers = torch.from_numpy(np.array(from_json(contents), dtype=np.float64))
        except (ValueError, TypeError, OverflowError) as error:
            kind = "a web page" if contents.lstrip().startswith(b"<") else "no JSON list of numbers"
            raise self._refusal(f"answered with {kind}") from error
        if not answers.isfinite().all():
            raise self._refusal("answered with NaN, null or infinite values")
        return answers if answers.ndim else answers[None]

    def _refusal(self, fault: str) -> QuerybenchError:
        # The URL is left out, as it may hold a key.
        return QuerybenchError(f"The scoring service {fault}. Check it, and run the same command to go on.")
