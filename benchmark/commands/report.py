"""`querybench report`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--reports", type=Path, default="reports", metavar="DIR", help="default: reports")
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="copy the records there, compact and without pictures, and render those",
    )
    parser.set_defaults(run=_report)


def _report(options: Namespace) -> None:
    from querybench.benchmark.records.store import RecordStore
    from querybench.benchmark.reports.folder import render_reports

    store = RecordStore(options.reports.expanduser())
    if options.export and (records := store.records()):
        store = RecordStore(options.export.expanduser())
        for record in records:
            store.write(record, compact=True)
    print(*render_reports(store).paths.values(), sep="\n")
