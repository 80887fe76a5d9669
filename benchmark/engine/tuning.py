"""Process-wide settings for speed on a CPU. They change no result."""

import os


def tune_process() -> None:
    """Call this before PyTorch is imported."""
    # Idle OpenMP threads spin for milliseconds by default. If another program wants a core, every small operation
    # then waits for a time slice, and a run is a hundred times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # glibc returns large blocks to the system at once, so each forward pass would fault its activations in again.
    # Freeing one block raises that threshold to the block's size, which may be up to 32 MiB (see mallopt(3)).
    bytes(31 * 2**20)
