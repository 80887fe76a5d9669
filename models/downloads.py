"""Downloads that go on where they broke off, and get their name only once they are whole and checked."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

import requests
from tqdm import tqdm

from querybench.models.errors import UnavailableError
from querybench.models.storage import file_checksum

WAITS = (1, 4)  # seconds, after tries in a row that brought nothing
TIMEOUT = 30
TRIAL_SECONDS = 20  # after which a source's speed is judged
SLOW_RATE = 300_000  # bytes a second; CIFAR would take ten minutes


class SlowSourceError(Exception):
    """Another source is worth a try."""


def download(sources: Sequence[str], destination: Path, checksum: str | None, *, by_hand: str) -> None:
    """`sources` all hold the same file. `by_hand` says what to do with it if the user has to fetch it."""
    part, problems = destination.with_name(f"{destination.name}.part"), []
    destination.parent.mkdir(parents=True, exist_ok=True)

    def is_right(path: Path) -> bool:
        return not checksum or file_checksum(path, checksum.partition(":")[0]) == checksum

    if destination.exists() and is_right(destination):
        return
    # A slow source waits at the end of the queue, and then has all the time that it needs.
    queue = [(url, SLOW_RATE if len(sources) > 1 else 0) for url in sources]
    while queue:
        url, least_rate = queue.pop(0)
        try:
            resumed = _size(part)
            _fetch(url, part, least_rate)
            if resumed and not is_right(part):  # The fault may lie in what another source or try had left.
                part.unlink()
                _fetch(url, part, least_rate)
        except SlowSourceError:
            queue.append((url, 0))
            continue
        except requests.RequestException as error:
            problems.append(f"Could not download {url} ({type(error).__name__}).")
            continue
        if is_right(part):
            part.replace(destination)
            return
        part.unlink()
        problems.append(f"The download of {url} does not have the checksum {checksum} and was discarded.")
    raise UnavailableError(f"{' '.join(problems)} Check the connection and try again, or {by_hand}.")


def _fetch(url: str, part: Path, least_rate: float) -> None:
    waits, most = list(WAITS), _size(part)
    started = time.monotonic()
    received = 0
    while True:
        try:
            with closing(_go_on(url, part)) as pieces:
                for size in pieces:
                    received += size
                    seconds = time.monotonic() - started
                    if seconds > TRIAL_SECONDS and received < least_rate * seconds:
                        raise SlowSourceError
            return
        except requests.RequestException as error:
            if _size(part) > most:
                waits, most = list(WAITS), _size(part)
            if not waits or (error.response is not None and error.response.status_code < 500):
                raise
            time.sleep(waits.pop(0))


def _go_on(url: str, part: Path) -> Generator[int, None, None]:
    """Yields the size of each piece that it has written."""
    # A range counts the bytes as they are sent, so the server must not compress them.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={_size(part)}-"} if _size(part) else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == 416:  # Nothing lies beyond what is here.
            return
        response.raise_for_status()
        have = _size(part) if response.status_code == 206 else 0
        total = have + int(response.headers.get("Content-Length", 0))
        with (
            part.open("ab" if have else "wb") as file,
            tqdm(None, part.stem, total, initial=have, unit="B", unit_scale=True, disable=None) as bar,
        ):
            for piece in response.iter_content(2**14):
                bar.update(file.write(piece))
                yield len(piece)


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
