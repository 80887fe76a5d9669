"""What a cell tells the end of the run. It travels in the test's report, as that is all that leaves an xdist worker."""

import json
from dataclasses import asdict, dataclass

import pytest

PROPERTY = "querybench"


@dataclass(frozen=True, kw_only=True)
class News:
    cell: str  # its label
    is_study: bool
    notices: list[str]  # that a worker could not show
    record: str | None = None  # its key
    skipped: str | None = None  # why

    def attach(self, item: pytest.Item) -> None:
        item.user_properties.append((PROPERTY, json.dumps(asdict(self))))

    @classmethod
    def of(cls, report: pytest.TestReport) -> "News | None":
        text = dict(report.user_properties).get(PROPERTY) if report.when == "call" else None
        return cls(**json.loads(str(text))) if text else None
