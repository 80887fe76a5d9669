"""Downloads that go on where they broke off, and get their name only once they are whole and checked."""

import time
from collections.abc import Sequence
from pathlib import Path

import requests
from tqdm import tqdm

from querybench.models.errors import UnavailableError
from querybench.models.storage import file_checksum

WAITS = (1, 4)  # seconds, after tries in a row that brought nothing
TIMEOUT = 30


def download(sources: Sequence[str], destination: Path, checksum: str | None, *, by_hand: str) -> None:
    """`sources` all hold the same file. `by_hand` says what to do with it if the user has to fetch it."""
    part, problems = destination.with_name(f"{destination.name}.part"), []
    destination.parent.mkdir(parents=True, exist_ok=True)

    def is_right(path: Path) -> bool:
        return not checksum or file_checksum(path, checksum.partition(":")[0]) == checksum

    if destination.exists() and is_right(destination):
        return
    for url in sources:
        try:
            resumed = _size(part)
            _fetch(url, part)
            if resumed and not is_right(part):  # The fault may lie in what another source or try had left.
                part.unlink()
                _fetch(url, part)
        except requests.RequestException as error:
            problems.append(f"Could not download {url} ({type(error).__name__}).")
            continue
        if is_right(part):
            part.replace(destination)
            return
        part.unlink()
        problems.append(f"The download of {url} does not have the checksum {checksum} and was discarded.")
    raise UnavailableError(f"{' '.join(problems)} Check the connection and try again, or {by_hand}.")


def _fetch(url: str, part: Path) -> None:
    waits, most = list(WAITS), _size(part)
    while True:
        try:
            return _go_on(url, part)
        except requests.RequestException as error:
            if _size(part) > most:
                waits, most = list(WAITS), _size(part)
            if not waits or (error.response is not None and error.response.status_code < 500):
                raise
            time.sleep(waits.pop(0))


def _go_on(url: str, part: Path) -> None:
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


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
