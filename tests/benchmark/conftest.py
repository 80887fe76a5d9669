from importlib import import_module
from pathlib import Path

import pytest

# pytester forgets the modules imported in a run, and no native library or registry entry can be imported twice.
import querybench.benchmark.plugin.run  # noqa: F401
from querybench.methods.registry import all_attacks
from querybench.models.registry import all_models

all_attacks()
all_models()
for library in ("onnx", "onnxruntime", "torch.onnx", "scipy.stats"):
    import_module(library)

CELLS = Path(__file__).parents[2] / "benchmark"


@pytest.fixture
def run_cells(pytester, monkeypatch):
    """Run `pytest benchmark` in this process, with its reports in the test's own folder."""
    monkeypatch.setattr("querybench.benchmark.reports.plots.Plot._render", lambda *_: b"")  # Drawing takes seconds.

    def run(selection, *options, file=""):
        return pytester.runpytest_inprocess(
            CELLS / file, "-k", selection, "-p", "no:cacheprovider", "--device=cpu", *options
        )

    return run
