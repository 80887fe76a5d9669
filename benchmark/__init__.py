"""The published tables as pytest cases: cells, the runner, records, verdicts and reports."""
