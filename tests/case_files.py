"""Writes rows in each text format of a case file."""

import csv
import io
import json

import pytest
import yaml


def format_csv(rows):
    """Return `rows` as CSV text, with non-string values encoded as JSON."""
    csv_stream = io.StringIO()
    csv_writer = csv.DictWriter(csv_stream, list({key: None for row in rows for key in row}))
    csv_writer.writeheader()
    for row in rows:
        csv_writer.writerow(
            {
                column: cell if isinstance(cell, str) else json.dumps(cell)
                for column, cell in row.items()
            }
        )
    return csv_stream.getvalue()


FORMATTERS = {
    "jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "json": lambda rows: json.dumps(rows, indent=2),
    "yaml": lambda rows: yaml.safe_dump(json.loads(json.dumps(rows)), sort_keys=False),
    "csv": format_csv,
}
for_each_format = pytest.mark.parametrize("file_format", FORMATTERS)
