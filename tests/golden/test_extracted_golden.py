"""Pins the keys and values under which runs store and print the extracted answers."""

import csv
import io
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

CASES = [
    {"id": "found", "question": "Who charged me?", "answer": "billing"},
    {"id": "absent", "question": "Hello", "answer": "delivery"},
]
REPLIES = {
    "Who charged me?": "The answer is billing. That makes 5.",
    "Hello": "Thank you for your kind message.",
}
EXPECTED_ANSWERS = [{"label": "billing", "number": "5"}, {"label": "", "number": ""}]


@pytest.fixture(autouse=True)
def record_run(write_benchmark, run_cli):
    """Record a run of an application that gives `REPLIES`, and write its samples."""
    Path("scripted_app.py").write_text(f"def answer(question): return {REPLIES}[question]")
    write_benchmark(CASES, checks=["label", {"number": 5}, "length"])
    run_cli("run", "mine", "--model=python:scripted_app:answer", "--samples=samples.jsonl")


def test_samples_have_the_key_extracted():
    rows = map(json.loads, Path("samples.jsonl").read_text().splitlines())
    assert [row["extracted"] for row in rows] == EXPECTED_ANSWERS


def test_traces_table_has_the_key_extracted():
    with closing(sqlite3.connect(".ubench/runs.sqlite")) as connection:
        [(batch,)] = connection.execute("SELECT attempts FROM traces")
    assert [row["extracted"] for row in json.loads(zlib.decompress(batch))] == EXPECTED_ANSWERS


def test_trace_json_has_the_key_extracted(run_cli):
    [row] = run_cli("show", "last", "--case=found", "--format=json").json
    assert row["extracted"] == EXPECTED_ANSWERS[0]


def test_csv_ends_with_a_column_for_each_extracted_answer(run_cli):
    header, first_row, _ = csv.reader(io.StringIO(run_cli("show", "last", "--format=csv").stdout))
    assert header[-2:] == ["extracted label", "extracted number"]
    assert first_row[-2:] == ["billing", "5"]
