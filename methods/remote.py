"""A classifier behind an HTTP scoring service, by the JSON convention of Azure ML.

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
from torch.nn import functional
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from querybench.methods.vocabulary import Access
from querybench.models.errors import QuerybenchError

PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
SMALLEST_PROBABILITY = 1e-300
SUM_TOLERANCE = 0.01


@dataclass(kw_only=True)
class RemoteClassifier:
    """Gives log-probabilities. Labels are accepted only if `access` is "labels", and come back one-hot."""

    url: str
    classes: int
    access: Access = "scores"
    batch_size: int = 500
    timeout: float = 30  # seconds, to connect and between two pieces of an answer
    retries: int = 5
    first_wait: float = 0.5  # seconds; it doubles with each retry, unless the service names a time
    longest_wait: float = 120
    session: requests.Session = field(default_factory=requests.Session)
    _resends: list[int] = field(default_factory=list, init=False)

    def __call__(self, pixels: Tensor) -> Tensor:
        return torch.cat([self._parse(self._post(part), len(part)) for part in pixels.split(self.batch_size)]).to(
            pixels
        )

    def take_resends(self) -> Tensor:
        """How often each image since the last time had to be sent again. The service may have seen every one."""
        resends, self._resends = self._resends, []
        return torch.tensor(resends, dtype=torch.long)

    def _post(self, pixels: Tensor) -> bytes:
        body, attempt = to_json({"data": pixels.flatten(1).tolist()}), 0
        try:
            while not isinstance(answer := self._try(body, self.first_wait * 2**attempt), bytes):
                fault, wait = answer
                if attempt == self.retries:
                    raise self._refusal(f"{fault}, {attempt + 1} times in a row")
                if wait > self.longest_wait:
                    raise self._refusal(f"{fault} and asks to wait {wait:,.0f} s")
                time.sleep(wait)
                attempt += 1
            return answer
        finally:
            self._resends += [attempt] * len(pixels)

    def _try(self, body: bytes, wait: float) -> bytes | tuple[str, float]:
        """The answer, or a fault that may pass and how long to wait for that."""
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
        fault = f"answered with status {response.status_code}"
        if response.status_code not in PASSING_FAULTS:
            raise self._refusal(fault)
        try:
            return fault, Retry().parse_retry_after(response.headers["Retry-After"])
        except (KeyError, InvalidHeader):
            return fault, wait

    def _parse(self, contents: bytes, count: int) -> Tensor:
        try:
            answers = torch.from_numpy(np.array(from_json(contents), dtype=np.float64))
        except (ValueError, TypeError, OverflowError) as error:
            kind = "a web page" if contents.lstrip().startswith(b"<") else "no JSON list of numbers"
            raise self._refusal(f"answered with {kind}") from error
        if not answers.isfinite().all():
            raise self._refusal("answered with NaN, null or infinite values")
        if answers.shape == (count,):
            if self.access == "scores":
                raise self._refusal("answered with labels, but this attack needs probabilities")
            if not torch.isin(answers, torch.arange(self.classes)).all():
                raise self._refusal(f"answered with labels other than 0 to {self.classes - 1}")
            return functional.one_hot(answers.long(), self.classes)
        if answers.shape != (count, self.classes):
            raise self._refusal(f"answered with the shape {tuple(answers.shape)}, not {(count, self.classes)}")
        if (answers < 0).any() or ((answers.sum(1) - 1).abs() > SUM_TOLERANCE).any():
            raise self._refusal("answered with scores that are not probabilities")
        return answers.clamp(min=SMALLEST_PROBABILITY).log()

    def _refusal(self, fault: str) -> QuerybenchError:
        # The URL is left out, as it may hold a key.
        return QuerybenchError(f"The scoring service {fault}. Check it, and run the same command to go on.")
