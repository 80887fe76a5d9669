"""Runs the selected cells within one pytest session."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pytest

from querybench.benchmark.cells import Cell
from querybench.benchmark.devices import BATCH_SIZES, choose_device
from querybench.benchmark.helpers import helping
from querybench.benchmark.planning import Planner
from querybench.benchmark.plugin.display import Display
from querybench.benchmark.presets import choose_preset
from querybench.benchmark.recording import complete
from querybench.benchmark.records import Record
from querybench.benchmark.reports.render import render_reports
from querybench.benchmark.reports.sections import sections_of
from querybench.benchmark.results import Result
from querybench.benchmark.store import RecordStore
from querybench.benchmark.supplies import Supplies
from querybench.models.errors import USER_ERRORS, UnavailableError, explain


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except USER_ERRORS as error:
        raise pytest.UsageError(explain(error)) from error


class CellRun:
    def __init__(self, config: pytest.Config, cells: list[Cell]) -> None:
        self._options = options = config.option
        if options.as_released and not all(cell.published for cell in cells):
            raise pytest.UsageError("The claims have the released attack as simulator_frozen. Leave out --as-released.")
        self._cells, self._started_at = cells, datetime.now(UTC)
        self._reports = config.invocation_params.dir / options.reports.expanduser()
        self._store = RecordStore(self._reports)
        self._display = Display(config, cells)
        self._results: list[Result] = []
        self._skipped: dict[Cell, str] = {}
        with _as_usage_error():
            device = choose_device(options.device)
            preset, self._why_preset = choose_preset(options.preset, cells, device, options.images)
        self._planner = Planner(
            preset=preset,
            supplies=Supplies(preset, device, self._display.notice),
            device=device,
            images=options.images,
            budget=options.max_queries,
            seed=options.seed,
            batch_size=options.batch_size or BATCH_SIZES[device.type],
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Load everything first, so that a bad file gives one message now and not one for each cell, hours later."""
        self._display.header(self._planner, self._why_preset)
        runnable = []
        with _as_usage_error():
            for cell in self._cells:
                with suppress(UnavailableError):
                    self._planner.gather(cell)
                    runnable.append(self._reading(cell))
            self._store.folder.mkdir(parents=True, exist_ok=True)
            self._store.records()
        with helping(self._planner, runnable, self._reports):
            return (yield)

    def _reading(self, cell: Cell) -> Cell:
        return cell.readings[-1] if self._options.as_released else cell

    def reproduce(self, cell: Cell, request: pytest.FixtureRequest) -> None:
        cell = self._reading(cell)
        try:
            result = Result.of(cell, self._record(cell, request))
        except UnavailableError as error:
            self._skipped[cell] = str(error)
            self._display.cell_line(cell, "skipped")
            pytest.skip(f"{error} To prepare it: {self._display.prepare_command}")
        except USER_ERRORS as error:
            self._display.cell_line(cell, "stopped")
            raise pytest.fail.Exception(explain(error), pytrace=False) from None
        self._results.append(result)
        if result.rejected:
            first = result.rejected[0]
            example = f"Image {first.image}: {first.rejection}."
            pytest.fail(f"Claimed successes failed verification: {len(result.rejected)}. {example}", pytrace=False)
        if self._fails(result):
            others = [self._recorded(reading) for reading in cell.readings if reading != cell]
            if all(other and self._fails(other) for other in others):
                pytest.fail(f"Against the published figures this cell {result.verdict}.", pytrace=False)

    def _fails(self, result: Result) -> bool:
        binding = self._options.fail_indicative or not result.verdict.indicative
        in_full = result.record.experiment.protocol.images >= result.cell.paper.images
        return result.verdict.word == "differs" and binding and in_full

    def _recorded(self, cell: Cell) -> Result | None:
        with self._store.open(self._planner.plan(cell).experiment, lambda: self._display.waiting(cell)) as draft:
            record = draft.finished()
        return Result.of(cell, record) if record else None

    def _record(self, cell: Cell, request: pytest.FixtureRequest) -> Record:
        plan = self._planner.plan(cell)
        with self._store.open(plan.experiment, lambda: self._display.waiting(cell)) as draft:
            if record := draft.finished():
                earlier = record.finished_at < self._started_at
                self._display.cell_line(cell, "already recorded" if earlier else f"{record.seconds:.1f} s")
                return record
            with self._display.progress(cell, len(plan.job.images)) as advance:
                benchmark = request.getfixturevalue("benchmark")
                finished: Record = benchmark.pedantic(complete, (plan, draft, advance), rounds=1, iterations=1)
        self._display.cell_line(cell, f"{finished.seconds:.1f} s")
        return finished

    def _outranked(self) -> list[Cell]:
        """The cells of this run for which the pages show another record."""
        sections = sections_of(self._cells, self._store.records())
        shown = {result.record.experiment.key for section in sections for result in section.results.values()}
        return [result.cell for result in self._results if result.record.experiment.key not in shown]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._planner.supplies.close()
        if self._results:
            try:
                self._display.written = render_reports(self._reports)
                self._display.outranked = self._outranked()
            except USER_ERRORS as error:
                self._display.problem = explain(error)
        elif len(self._skipped) == len(self._cells):
            self._display.problem = "Every selected cell skipped, so nothing was measured."
        if self._display.problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self) -> None:
        self._display.closing(self._results, self._skipped)
