"""The end of a run: it renders the pages once, and shows the figures. Under xdist this is in the controller."""

from collections import Counter
from pathlib import Path

import pytest

from querybench.benchmark.analysis.grouping import grouped
from querybench.benchmark.papers.catalogue import recorded_cell
from querybench.benchmark.papers.findings import stopped_at_median
from querybench.benchmark.plugin.display import prepare_command
from querybench.benchmark.plugin.news import News
from querybench.benchmark.plugin.terminal_tables import result_tables
from querybench.benchmark.records.format import Record
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.folder import render_reports
from querybench.benchmark.reports.tables.result_sets import result_sets
from querybench.models.errors import USER_ERRORS, explain


class Closing:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports = config.invocation_params.dir / config.option.reports.expanduser()
        self._news: dict[str, News] = {}
        self._notices: set[str] = set()
        self._records: list[Record] = []
        self._written: list[Path] = []
        self._outranked: list[str] = []
        self._remarks: list[str] = []
        self._problem: str | None = None

    def _say(self, text: str, *, red: bool = False) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"querybench: {text}", red=red)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if news := News.of(report):
            self._news[news.cell] = news
            for notice in news.notices:
                if notice not in self._notices:
                    self._say(notice)
            self._notices.update(news.notices)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if keys := {news.record for news in self._news.values() if news.record}:
            try:
                self._render(keys)
            except USER_ERRORS as error:
                self._problem = explain(error)
        elif self._news:
            self._problem = "Every selected cell skipped, so nothing was measured."
        if self._problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _render(self, keys: set[str]) -> None:
        written = render_reports(RecordStore(self._reports, self._remarks.append))
        self._written = list(written.paths.values())
        self._records = [record for record in written.records if record.experiment.key in keys]
        cells = [cell for record in self._records if (cell := recorded_cell(record))]
        tables = grouped(dict.fromkeys(cells), lambda cell: cell.table).values()
        sets = [each for table in tables for each in result_sets(table, written.records)]
        shown = {record.experiment.key for each in sets for record in each.records}
        shown |= {record.experiment.key for record in self._records if stopped_at_median(record)}
        self._outranked = [label for label, news in self._news.items() if news.record in keys - shown]

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._records:
            terminalreporter.write_sep("=", "ours (published); † marks a stand-in")
            terminalreporter.write_line(result_tables(self._records))
        skipped = [news for news in self._news.values() if news.skipped]
        for reason, count in Counter(news.skipped for news in skipped).items():
            self._say(f"{count} skipped. {reason}")
        if skipped:
            command = prepare_command(self._config, studies=any(news.is_study for news in skipped))
            self._say(f"To get what they need: {command}")
        if pages := [path for path in self._written if path.suffix == ".md" and path.parent == self._reports]:
            run = {f"{cell.table}.md" for record in self._records if (cell := recorded_cell(record))}
            names = ", ".join(path.name for path in pages if path.name in (*run, "summary.md", "claims.md"))
            self._say(f"wrote {names}, with LaTeX and plots, in {pages[0].parent}")
        for remark in self._remarks:
            self._say(remark)
        for label in self._outranked:
            self._say(f"For {label} the pages show another record, of a better grade or a later run.")
        if self._problem:
            self._say(self._problem, red=True)
