"""Remembers what was sent to Slurm from a reports folder, so that nothing is queued twice."""

import getpass
import hashlib
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from querybench.benchmark.engine.spec import RunSpec
from querybench.benchmark.records.store import RecordStore
from querybench.models.storage import staged

SHARED = "preparing "  # begins the title of a task that serves runs with any options


@contextmanager
def queued_jobs(spec: RunSpec) -> Iterator[dict[str, str]]:
    """The ids of the jobs that still wait or run, by title. What the block adds is kept, if it succeeds."""
    deciding = spec.model_copy(update={"batch_size": None, "threads": None, "runtime": "auto"})
    run, path = hashlib.sha256(repr(deciding).encode()).hexdigest()[:16], spec.reports / "jobs/queued.json"
    with RecordStore(spec.reports).lock("submitting"):
        runs: dict[str, dict[str, str]] = json.loads(path.read_bytes()) if path.exists() else {}
        alive = _alive() if runs else set()
        runs = {key: {title: job for title, job in jobs.items() if job in alive} for key, jobs in runs.items()}
        shared = {title: job for jobs in runs.values() for title, job in jobs.items() if title.startswith(SHARED)}
        runs[run] = shared | runs.get(run, {})
        yield runs[run]
        with staged(path) as draft:
            draft.write_text(json.dumps(runs), encoding="utf-8")


def _alive() -> set[str]:
    command = ["squeue", "--noheader", "--array", f"--user={getpass.getuser()}", "--format=%i"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
