"""`querybench run` and `querybench submit`, which take the options of `pytest benchmark`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from querybench.benchmark.arguments import positive_integer


def add_selection(parser: ArgumentParser) -> None:
    parser.epilog = "It also takes -k, --preset, --images, --device and the other options of `pytest benchmark`."
    parser.add_argument("--studies", action="store_true", help="select among the cells of the claims and Figure 3")
    parser.set_defaults(benchmark_options=[])


def configure_run(parser: ArgumentParser) -> None:
    add_selection(parser)
    parser.set_defaults(run=run_cells)


def run_cells(options: Namespace) -> int:
    import pytest

    from querybench.benchmark.plugin.collection import installed_cells

    return pytest.main([*installed_cells(studies=options.studies), "--benchmark-quiet", *options.benchmark_options])


def _sbatch_option(text: str) -> tuple[str, str]:
    name, _, value = text.lstrip("-").partition("=")
    if not name.replace("-", "").replace("_", "").isalnum() or not value.isprintable():
        raise ArgumentTypeError("Write NAME=VALUE, as in partition=gpu.")
    return name, value


def configure_submit(parser: ArgumentParser) -> None:
    add_selection(parser)
    add = parser.add_argument
    add("--executor", choices=["slurm", "local"], default="slurm", help="local runs the same jobs on this machine")
    add("--minutes", type=positive_integer, default=240, metavar="N", help="each job's time limit (default: 240)")
    add("--parallel", type=positive_integer, metavar="N", help="jobs at once (default: 64, or 1 if local)")
    add(
        "--sbatch", action="append", default=[], type=_sbatch_option, metavar="NAME=VALUE", help="such as partition=gpu"
    )
    add("--wait", action="store_true", help="stay until the jobs have ended, and fail if one did")
    add("--yes", action="store_true", help="do not ask before more than half an hour of training")
    parser.set_defaults(run=_submit)


def _submit(options: Namespace) -> None:
    from querybench.benchmark.parallel.cluster.executors import Cluster
    from querybench.benchmark.parallel.cluster.submitting import submit
    from querybench.benchmark.plugin.collection import collect_cells

    cells, run = collect_cells(options.benchmark_options, studies=options.studies)
    cluster = Cluster(options.executor, options.minutes, options.parallel, dict(options.sbatch))
    submit(cells, run, cluster, wait=options.wait, consented=options.yes)
