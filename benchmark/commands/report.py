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
    parser.add_argument("--pdf", action="store_true", help="also write the plots as PDF, for a paper")
    parser.add_argument("--csv", action="store_true", help="also write outcomes.csv, with a line for each image")
    parser.set_defaults(run=_report)


def _report(options: Namespace) -> None:
    from querybench.benchmark.records.store import RecordStore
    from querybench.benchmark.reports.exports import write_exports
    from querybench.benchmark.reports.folder import render_reports

    store = RecordStore(options.reports.expanduser())
    if options.export and store.records():
        from querybench.benchmark.reports.sharing import export  # It loads PyTorch, to know the public models.

        private, store = store, RecordStore(options.export.expanduser())
        export(private, store)
    rendered = render_reports(store)
    print(*rendered.paths.values(), sep="\n")
    if options.pdf or options.csv:
        print(*write_exports(store, rendered.records, pdf=options.pdf, outcomes=options.csv), sep="\n")
