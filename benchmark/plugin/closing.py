"""The end of a run: it renders the pages once, and shows the figures. Under xdist this is in the controller."""

from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest
from tabulate import tabulate

from querybench.benchmark.papers.catalogue import cells_by_name
from querybench.benchmark.papers.cell import Cell
from querybench.benchmark.papers.results import Result
from querybench.benchmark.plugin.display import prepare_command
from querybench.benchmark.plugin.news import News
from querybench.benchmark.records.store import RecordStore
from querybench.benchmark.reports.figures import comparison_headers, comparison_row
from querybench.benchmark.reports.folder import render_reports
from querybench.benchmark.reports.sections import sections_of
from querybench.models.errors import USER_ERRORS, explain


class Closing:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports = config.invocation_params.dir / config.option.reports.expanduser()
        self._news: dict[str, News] = {}
        self._notices: set[str] = set()
        self._results: list[Result] = []
        self._written: list[Path] = []
        self._outranked: list[Cell] = []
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
        if keys := {name: news.record for name, news in self._news.items() if news.record}:
            try:
                self._render(keys)
            except USER_ERRORS as error:
                self._problem = explain(error)
        elif self._news:
            self._problem = "Every selected cell skipped, so nothing was measured."
        if self._problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _render(self, keys: dict[str, str]) -> None:
        written = render_reports(RecordStore(self._reports, self._remarks.append))
        self._written, records = (
            list(written.paths.values()),
            {record.experiment.key: record for record in written.records},
        )
        self._results = [Result.of(cell, records[keys[name]]) for name, cell in cells_by_name().items() if name in keys]
        sections = sections_of([result.cell for result in self._results], written.records)
        shown = {result.record.experiment.key for section in sections for result in section.results.values()}
        self._outranked = [result.cell for result in self._results if keys[result.cell.name] not in shown]

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for headers, alike in groupby(self._results, lambda result: comparison_headers(result.cell)):
            terminalreporter.write_sep("=", "ours (published)")
            terminalreporter.write_line(tabulate(map(comparison_row, alike), headers, disable_numparse=True) + "\n")
        skipped = {cells_by_name()[name]: news.skipped for name, news in self._news.items() if news.skipped}
        for reason, count in Counter(skipped.values()).items():
            self._say(f"{count} skipped. {reason}")
        if skipped:
            self._say(f"To get what they need: {prepare_command(self._config, list(skipped))}")
        if pages := [path for path in self._written if path.suffix == ".md" and path.parent == self._reports]:
            self._say(f"wrote {', '.join(path.name for path in pages)}, with LaTeX and plots, in {pages[0].parent}")
        for remark in self._remarks:
            self._say(remark)
        for cell in self._outranked:
            self._say(f"For {cell.name} the pages show another record, of a better grade or a later run.")
        if self._problem:
            self._say(self._problem, red=True)
