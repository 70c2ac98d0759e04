"""A secret in a case reaches the model and the checks, and nothing that is shown or stored."""

import sqlite3
import zlib
from contextlib import closing

import pytest

from ubench_tasks import load, load_run, run
from ubench_tasks.redaction import SECRETS

KEY = "sk-Zq7Lm2Xw9Rt4Kp"
OTHER_KEY = "sk-Bn5Vc8Hj3Yd6Fs"
CASES = [
    {"id": KEY, "question": f"{'x' * 290} {KEY}", "answer": {"label": KEY}, "tags": [KEY]},
    {"id": OTHER_KEY, "question": "q", "answer": {"label": "a", KEY: 1}, "category": KEY},
    {"question": "r", "answer": "a", "context": f"It is {KEY}.", "note": {KEY: [KEY]}},
]
MODEL = "--model=python:builtins:str"


@pytest.fixture(autouse=True)
def set_api_keys(monkeypatch):
    """Put both secrets into the environment."""
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    monkeypatch.setenv("BANK_API_KEY", OTHER_KEY)


def assert_redacted(output_text):
    """Assert that `output_text` has a redaction marker and no part of either secret."""
    assert "[secret" in output_text.replace("\\", "")
    assert KEY[:9].lower() not in output_text.lower()
    assert OTHER_KEY[:9].lower() not in output_text.lower()


@pytest.mark.parametrize("output_format", ["terminal", "markdown", "json", "csv", "html"])
def test_reports_are_redacted(write_benchmark, run_cli, project, output_format):
    write_benchmark(CASES)
    report_options = [f"--format={output_format}", "--details"]
    assert_redacted(
        run_cli("run", MODEL, *report_options, "--samples=s.jsonl", "--junit-xml=j.xml").stdout
    )
    assert_redacted((project / "s.jsonl").read_text())
    assert_redacted((project / "j.xml").read_text())
    assert_redacted(run_cli("show", "last", *report_options).stdout)


def test_audit_json_is_redacted(write_benchmark, run_cli):
    write_benchmark(CASES)
    assert_redacted(run_cli("audit", "mine", "--json").stdout)


@pytest.mark.parametrize("output_format", ["json", "csv", "markdown"])
def test_secret_escaped_by_repr_is_redacted(write_benchmark, run_cli, monkeypatch, output_format):
    password = "Grün\\Tiger77"
    monkeypatch.setenv("DB_PASSWORD", password)
    write_benchmark([{"question": f"Is {password} valid?", "answer": password}])
    assert "iger77" not in run_cli("run", MODEL, f"--format={output_format}").stdout


def test_history_is_redacted(write_benchmark, project):
    write_benchmark(CASES)
    assert load_run(run("mine", str).id)["mine"].case_count == 3
    with closing(sqlite3.connect(project / ".ubench/runs.sqlite")) as database:
        table_names = database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall()
        rows = [
            row
            for (table_name,) in table_names
            for row in database.execute(f"SELECT * FROM {table_name}")
        ]
    cells = [cell for row in rows for cell in row]
    assert_redacted(
        str(
            [
                zlib.decompress(stored_value) if isinstance(stored_value, bytes) else stored_value
                for stored_value in cells
            ]
        )
    )


def test_run_recorded_without_the_secret_is_redacted_when_shown(
    write_benchmark, run_cli, monkeypatch
):
    write_benchmark([{"question": f"Is {KEY} valid?", "answer": KEY}])
    with monkeypatch.context() as patch:
        patch.delenv("SHOP_API_KEY")
        run("mine", lambda question: "no")
    SECRETS.add_environment()
    assert_redacted(run_cli("show", "last", "--format=csv").stdout)


@pytest.mark.slow
def test_pytest_output_is_redacted(write_benchmark, pytester, project, monkeypatch):
    write_benchmark(CASES)
    monkeypatch.chdir(project)
    result = pytester.runpytest(project, "-v", f"--ubench-{MODEL[2:]}", "--ubench-per-case")
    result.assert_outcomes(failed=3)
    assert_redacted(result.stdout.str())


def test_model_and_gates_receive_unredacted_case(write_benchmark):
    write_benchmark(CASES[:1], checks=[{"contains": "yes"}], gates={"contains": 1})
    assert run("mine", lambda question: "yes" if KEY in question else "no").passed


def test_redacted_cases_keep_distinct_ids_and_their_fingerprints(write_benchmark):
    write_benchmark(CASES)
    run("mine", str)
    stored_cases = [attempt.case for attempt in load_run()["mine"].attempts]
    assert len({case.id for case in stored_cases}) == 3
    assert [case.fingerprint for case in stored_cases] == [
        original_case.fingerprint for original_case in load("mine").cases
    ]


def test_rescore_matches_redacted_cases_until_they_change(write_benchmark, run_cli):
    write_benchmark(CASES)
    run("mine", lambda question: "a", run_id="first")
    assert run_cli("rescore", "first", "--json").json["benchmarks"]["mine"]["errors"] == 0
    write_benchmark([CASES[0] | {"question": f"{'x' * 290} {OTHER_KEY}"}, *CASES[1:]])
    assert run_cli("rescore", "first", "--json").json["benchmarks"]["mine"]["errors"] == 1


def test_password_that_is_an_ordinary_word_stays_in_ids_and_tags(write_benchmark, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    write_benchmark(
        [{"id": "postgres-1", "question": "Is postgres up?", "answer": "a", "tags": ["postgres"]}]
    )
    result = run("mine", lambda question: "a")["mine"]
    assert list(result.tags) == ["postgres"]
    assert result.attempts[0].case.id == "postgres-1"
    assert result.attempts[0].case.question == "Is [secret] up?"
