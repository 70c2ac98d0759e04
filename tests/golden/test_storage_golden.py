"""Pins the JSON, CSV, baseline files and history tables that runs produce.

One scenario is recorded through the CLI, and each output is compared with its file under
`storage/`, key order included. Those files must not change. Clocks, versions and prose are masked.
"""

import contextlib
import csv
import io
import json
import sqlite3
import struct
import sys
import zlib
from pathlib import Path

import pytest

import ubench_tasks
from ubench_tasks.cli import main

EXPECTED_DIRECTORY = Path(__file__).with_name("storage")
MASK = "<masked>"
VOLATILE_KEYS = {"seconds", "started", "made", "speed", "calls_a_second", "commit", "versions"}
PROSE_KEYS = {"detail", "reasons", "notes", "doubt", "traceback"}
ADDED_KEYS = {"extracted", "extracted label", "extracted macro_f1"}
"""The keys that are newer than the files. `test_extracted_golden.py` pins them."""
ENVIRONMENT_VARIABLES = ["UBENCH_HOME", "UBENCH_JUDGE", "UBENCH_STORE"]

APPLICATION_SOURCE = """
import json

import ubench_tasks


def route_well(question):
    return json.dumps({"label": "billing" if "invoice" in question else "delivery", "urgent": True})


def route_badly(question):
    if "parcel" in question:
        raise RuntimeError("offline")
    return json.dumps({"label": "delivery", "urgent": False})


def call_tool(messages, context):
    call = {"type": "function", "function": {"name": "track", "arguments": '{"order": 7}'}}
    return {"role": "assistant", "content": "Looking.", "tool_calls": [call]}


def judge_yes(question):
    return "yes"


def judge_no(question):
    return "no"


@ubench_tasks.check
def is_brief(output, input):
    if "van" in input:
        raise ubench_tasks.Skip("no rule for vans")
    return len(output) < 80
"""
ROUTING_CASES = [
    {
        "id": "invoice",
        "question": "My invoice is wrong. \N{GRINNING FACE}",
        "answer": {"label": "billing", "urgent": True},
        "tags": ["money"],
        "origin": "ticket-1",
        "category": "support",
        "source": "inbox",
        "customer": "Ada",
    },
    {"id": "parcel", "question": "Where is my parcel?", "answer": {"label": "delivery"}},
    {"id": "van", "question": "The van is late.", "answer": {"label": "delivery"}},
]
ROUTING_DEFINITION = {
    "repeats": 2,
    "checks": ["label", "macro_f1", "length", {"python": "golden_app:is_brief"}],
    "gates": {"label": [0.9, {"baseline": "routing.baseline.json"}]},
}
AGENT_CASES = [
    {
        "id": "track",
        "question": "Track order 7.",
        "context": ["Order 7 has shipped."],
        "history": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
        "answer": {"tool_calls": [{"name": "track", "arguments": {"order": 7}}]},
    }
]
AGENT_DEFINITION = {
    "checks": [
        "tool_calls",
        {
            "criterion": {
                "text": "It is polite.",
                "judges": ["python:golden_app:judge_yes", "python:golden_app:judge_no"],
            }
        },
    ]
}
REQUEST_CASES = [
    {"id": "plain", "question": 'Caf\N{LATIN SMALL LETTER E WITH ACUTE}\'s "open"?', "answer": "a"},
    {"id": "system", "question": "Open?", "system": "Be brief.", "answer": "a"},
    {"id": "tools", "question": "Open?", "tools": [{"name": "look_up"}], "answer": "a"},
    {**AGENT_CASES[0], "answer": "a"},
]
REQUEST_DEFINITION = {
    "repeats": 2,
    "checks": ["equals"],
    "generation": {"max_new_tokens": 9, "stop": ["\n"]},
}
ROUTING_RUN = ["run", "routing", "--no-cache", "--json"]
RUN_COMMANDS = {
    "run_baseline_update": [
        *ROUTING_RUN,
        "--model=python:golden_app:route_well",
        "--run-id=good",
        "--update-baseline",
    ],
    "run_regression": [
        *ROUTING_RUN,
        "--model=python:golden_app:route_badly",
        "--run-id=bad",
        "--samples=samples.jsonl",
    ],
    "run_agent": [
        "run",
        "agent",
        "--model=python:golden_app:call_tool",
        "--run-id=agent",
        "--json",
    ],
}
REPORT_COMMANDS = {
    "runs": ["runs"],
    "show": ["show", "bad"],
    "show_case": ["show", "agent", "--case=track"],
    "compare": ["compare", "good", "bad"],
    "leaderboard": ["leaderboard"],
    "health": ["health"],
    "report": ["report", "agent"],
}
INTERRUPTED_RUN_NUMBER = len(RUN_COMMANDS) + 1
TABLE_NAMES = ["runs", "journal", "results", "details", "measures", "traces", "ubench_version"]
OUTPUT_NAMES = [
    *RUN_COMMANDS,
    *(f"{name}_{output_format}" for name in REPORT_COMMANDS for output_format in ("json", "csv")),
    *(f"table_{table_name}" for table_name in TABLE_NAMES),
    "samples",
    "baseline_file",
    "history_schema",
]


class InterruptedTarget(ubench_tasks.Target):
    """Is interrupted at its last request, so that the run keeps its journal of keys and replies."""

    def __init__(self):
        self.name = "interrupted:target"

    def generate(self, requests):
        for index in range(len(requests) - 1):
            yield index, ubench_tasks.Reply("a", prompt_tokens=3, cost=0.5)
        raise KeyboardInterrupt


def mask_values(value, key=None):
    """Return the JSON `value` without `ADDED_KEYS`, and with volatile values and prose masked.

    Floats are rounded.
    """
    if key in VOLATILE_KEYS:
        return MASK
    if isinstance(value, dict):
        return {
            item_key: mask_values(item, key if key in PROSE_KEYS else item_key)
            for item_key, item in value.items()
            if item_key not in ADDED_KEYS
        }
    if isinstance(value, list):
        return [mask_values(item, key) for item in value]
    if isinstance(value, str) and value and key in PROSE_KEYS:
        return MASK
    return round(value, 9) if isinstance(value, float) else value


def write_benchmark(name, cases, definition):
    Path(f"{name}.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    definition = {"name": name, "data": {"test": f"{name}.jsonl"}, **definition}
    Path(f"{name}.ubench.yaml").write_text(json.dumps(definition))


def capture_stdout(arguments):
    """Run `ubench` with `arguments`, and return its standard output."""
    stdout_bytes = io.BytesIO()
    stdout = io.TextIOWrapper(stdout_bytes, encoding="utf-8", write_through=True)
    with contextlib.redirect_stdout(stdout):
        main(arguments)
    return stdout_bytes.getvalue().decode()


def parse_csv(csv_text):
    """Return the rows of `csv_text` as dicts, with numbers parsed so that they can be rounded."""
    rows = list(csv.DictReader(io.StringIO(csv_text)))
    for row in rows:
        for column_name, cell in row.items():
            with contextlib.suppress(ValueError):
                row[column_name] = float(cell)
    return rows


def decode_cell(column_name, value):
    if not isinstance(value, bytes):
        return value
    raw_bytes = zlib.decompress(value)
    if column_name == "scores":
        return [str(score) for (score,) in struct.iter_unpack("<d", raw_bytes)]
    return json.loads(raw_bytes)


def read_table(connection, table_name):
    rows = [
        {column_name: decode_cell(column_name, value) for column_name, value in dict(row).items()}
        for row in connection.execute(f"SELECT * FROM {table_name}")
    ]
    if table_name != "journal":
        return rows
    # A timer splits the journal into rows. The finished runs may have none.
    entries = [
        entry for row in rows if row["run"] == INTERRUPTED_RUN_NUMBER for entry in row["replies"]
    ]
    return sorted(entries, key=lambda entry: entry[0])


def record_outputs():
    """Run the scenario in the current directory, and return each output by name."""
    Path(".git").mkdir()
    Path("golden_app.py").write_text(APPLICATION_SOURCE)
    write_benchmark("routing", ROUTING_CASES, ROUTING_DEFINITION)
    write_benchmark("agent", AGENT_CASES, AGENT_DEFINITION)
    write_benchmark("requests", REQUEST_CASES, REQUEST_DEFINITION)
    outputs = {name: json.loads(capture_stdout(command)) for name, command in RUN_COMMANDS.items()}
    outputs["samples"] = list(map(json.loads, Path("samples.jsonl").read_text().splitlines()))
    outputs["baseline_file"] = Path("routing.baseline.json").read_text().splitlines(keepends=True)
    for name, command in REPORT_COMMANDS.items():
        outputs[f"{name}_json"] = json.loads(capture_stdout([*command, "--format=json"]))
        outputs[f"{name}_csv"] = parse_csv(capture_stdout([*command, "--format=csv"]))
    with contextlib.suppress(KeyboardInterrupt):
        ubench_tasks.run("requests", InterruptedTarget(), run_id="interrupted")
    with contextlib.closing(sqlite3.connect(".ubench/runs.sqlite")) as connection:
        connection.row_factory = sqlite3.Row
        for table_name in TABLE_NAMES:
            outputs[f"table_{table_name}"] = read_table(connection, table_name)
        statements = connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
        outputs["history_schema"] = sorted(" ".join(row["sql"].split()) for row in statements)
    outputs_text = json.dumps(mask_values(outputs)).replace(str(Path.cwd()), "<project>")
    return json.loads(outputs_text)


@pytest.fixture(scope="module")
def recorded_outputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("storage_golden"))
        monkeypatch.setattr(sys, "path", list(sys.path))
        for variable_name in ENVIRONMENT_VARIABLES:
            monkeypatch.delenv(variable_name, raising=False)
        try:
            return record_outputs()
        finally:
            sys.modules.pop("golden_app", None)


@pytest.mark.parametrize("output_name", OUTPUT_NAMES)
def test_output_matches_golden_file(recorded_outputs, output_name):
    expected_output = json.loads((EXPECTED_DIRECTORY / f"{output_name}.json").read_text())
    # Comparing lines of JSON also compares the order of keys.
    actual_lines = json.dumps(recorded_outputs[output_name], indent=1).splitlines()
    assert actual_lines == json.dumps(expected_output, indent=1).splitlines()
