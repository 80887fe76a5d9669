"""`querybench report`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--reports", type=Path, default="reports", metavar="DIR", help="default: reports")
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="copy the records there without your file names, class names and pictures, and render those",
    )
    parser.set_defaults(run=_report)


def _report(options: Namespace) -> None:
    from querybench.benchmark.records.store import RecordStore
    from querybench.benchmark.reports.folder import render_reports

    store = RecordStore(options.reports.expanduser())
    if options.export and store.records():
        from querybench.benchmark.reports.sharing import export  # It loads PyTorch, to know the public models.

        private, store = store, RecordStore(options.export.expanduser())
        export(private, store)
    print(*render_reports(store).paths.values(), sep="\n")
