"""`querybench submit`, which sends cells to Slurm through submitit."""

from importlib.util import find_spec

from querybench.models.errors import QuerybenchError

if not find_spec("submitit"):
    raise QuerybenchError("`querybench submit` needs submitit. Run `pip install submitit`.")
