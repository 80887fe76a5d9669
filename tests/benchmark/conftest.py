from pathlib import Path

import pytest

CELLS = Path(__file__).parents[2] / "benchmark"


@pytest.fixture
def run_cells(pytester):
    """Run `pytest benchmark` in this process, with its reports in the test's own folder."""
    # pytester forgets the modules imported during a run, and PyTorch cannot be imported twice.
    import querybench.benchmark.plugin.run  # noqa: F401
    from querybench.methods.registry import all_attacks
    from querybench.models.registry import all_models

    all_attacks(), all_models()

    def run(selection, *options):
        return pytester.runpytest_inprocess(CELLS, "-k", selection, "-p", "no:cacheprovider", "--device=cpu", *options)

    return run
