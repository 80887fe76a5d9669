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
from querybench.models.user.outputs import SMALLEST_PROBABILITY, are_probabilities

PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
HINTS = {
    400: ", perhaps because it wants images of another --size",
    **dict.fromkeys((401, 403), ", so it wants a key, or another one, in QUERYBENCH_HEADERS"),
    413: ", so it wants a smaller --batch-size",
}


@dataclass(kw_only=True)
class ScoringService:
    url: str
    batch_size: int = 500
    timeout: float = 30  # seconds, to connect and between two pieces of an answer
    retries: int = 5
    first_wait: float = 0.5  # seconds; it doubles with each retry, unless the service names a time
    longest_wait: float = 120
    session: requests.Session = field(default_factory=requests.Session)
    resent: int = field(default=0, init=False)  # images in all. The service may have seen every one.

    def answers(self, pixels: Tensor) -> Tensor:
        """The numbers as they came, in float64."""
        return torch.cat([self._parse(self._post(part), len(part)) for part in pixels.split(self.batch_size)])

    def _count_resends(self, images: int, times: int) -> None:
        self.resent += images * times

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
            self._count_resends(len(pixels), attempt)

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
            raise self._refusal(fault + HINTS.get(response.status_code, ""))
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
        return answers if answers.ndim else answers[None]

    def _refusal(self, fault: str) -> QuerybenchError:
        # The URL is left out, as it may hold a key.
        return QuerybenchError(f"The scoring service {fault}. Check it, and run the same command to go on.")


@dataclass(kw_only=True)
class RemoteClassifier(ScoringService):
    """Gives log-probabilities. Labels are accepted only if `access` is "labels", and come back one-hot."""

    classes: int
    access: Access = "scores"
    _resends: list[int] = field(default_factory=list, init=False)

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.answers(pixels).to(pixels)

    def take_resends(self) -> Tensor:
        """How often each image since the last time had to be sent again."""
        resends, self._resends = self._resends, []
        return torch.tensor(resends, dtype=torch.long)

    def _count_resends(self, images: int, times: int) -> None:
        super()._count_resends(images, times)
        self._resends += [times] * images

    def _parse(self, contents: bytes, count: int) -> Tensor:
        answers = super()._parse(contents, count)
        if answers.shape == (count,):
            if self.access == "scores":
                raise self._refusal("answered with labels, but this attack needs probabilities")
            if not torch.isin(answers, torch.arange(self.classes)).all():
                raise self._refusal(f"answered with labels other than 0 to {self.classes - 1}")
            return functional.one_hot(answers.long(), self.classes)
        if answers.shape != (count, self.classes):
            raise self._refusal(f"answered with the shape {tuple(answers.shape)}, not {(count, self.classes)}")
        if not are_probabilities(answers):
            raise self._refusal("answered with scores that are not probabilities")
        return answers.clamp(min=SMALLEST_PROBABILITY).log()
