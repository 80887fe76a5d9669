"""Where files live, and how they are written so that a crash never leaves half of one."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

BUNDLED = Path(__file__).parent / "bundled"


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or platformdirs.user_cache_path("querybench") / default).expanduser()


def data_folder() -> Path:
    return _folder("QUERYBENCH_DATA", "data")


def weights_folder() -> Path:
    return _folder("QUERYBENCH_WEIGHTS", "weights")


@contextmanager
def staged(destination: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path for a new file or folder, which becomes `destination` only if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=destination.parent, prefix=".staging-") as folder:
        draft = Path(folder) / "draft"
        yield draft
        if durable and draft.is_file():
            # Without this, a power cut can leave the new name on an empty file.
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(destination)


def file_checksum(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"


def remove_folder(folder: Path) -> None:
    """At one stroke, so that a stop never leaves a part of it under its name."""
    if folder.exists():
        with TemporaryDirectory(dir=folder.parent, prefix=".staging-") as away:
            folder.rename(Path(away) / "removed")


def short(checksum: str) -> str:
    """For the name of a file."""
    return checksum[-16:]


def text_checksum(*words: str) -> str:
    return f"sha256:{hashlib.sha256(' '.join(words).encode(errors='surrogateescape')).hexdigest()}"
