"""Downloads that either arrive whole, with the right checksum, or leave nothing."""

from pathlib import Path

import pooch
import requests

from querybench.models.errors import UnavailableError


def download(url: str, destination: Path, checksum: str | None, *, by_hand: str) -> None:
    """`by_hand` tells the user what to do with the file if they have to fetch it themselves."""
    downloader = pooch.HTTPDownloader(progressbar=True)
    try:
        pooch.retrieve(url, checksum, fname=destination.name, path=destination.parent, downloader=downloader)
    except requests.RequestException as error:
        raise UnavailableError(
            f"Could not download {url} ({type(error).__name__}). Check the connection and try again, or {by_hand}."
        ) from error
    except ValueError as error:
        raise UnavailableError(
            f"The download of {url} does not have the checksum {checksum} and was discarded. Try again, or {by_hand}."
        ) from error
