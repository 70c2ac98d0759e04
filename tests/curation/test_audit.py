"""`ubench audit` reports duplicates, conflicts, leakage and saturation."""

from pathlib import Path

import pytest

from ubench_tasks.benchmarks import discovery
from ubench_tasks.files.disk import write_json_lines

LONG_QUESTION = "I have been taking _P_ every morning for the last six weeks and feel"


def make_row(question, label="a", drug="_P_"):
    return {"question": question, "answer": {"label": label, "drug": drug}}


def test_audit_reports_each_finding_and_spares_similar_cases_with_other_labels(
    write_benchmark, run_cli
):
    test_rows = [
        make_row(f"{LONG_QUESTION} fine"),
        make_row(f"{LONG_QUESTION} good"),
        make_row(f"{LONG_QUESTION} faint", label="b"),
        make_row("Hi _P_"),
        make_row("hi  _P_", drug=""),
        make_row("Trained on _P_"),
    ]
    write_json_lines(Path("train.jsonl"), [make_row("trained on _P_")])
    benchmark_path = write_benchmark(test_rows, data={"test": "mine.jsonl", "train": "train.jsonl"})

    audit_result = run_cli("audit", benchmark_path, "--json")

    audit_report = audit_result.json["mine"]
    finding_counts = {
        finding_name: len(occurrences)
        for finding_name, occurrences in audit_report["faults"].items()
    }
    assert finding_counts == {
        "near duplicates": 1,
        "exact duplicates": 1,
        "conflicting answers": 1,
        "drug disagrees with the question": 1,
        "overlap of training and test": 1,
        "label balance": 1,
    }
    assert audit_result.exit_code == 1
    assert audit_report["distinct"] == 5
    assert audit_report["chance_of_new"] == 2 / 6
    assert audit_report["curve"][0] == [1, 1]
    assert audit_report["curve"][-1] == [6, 4]
    assert "saturation" in run_cli("audit", "mine.jsonl").stdout


@pytest.mark.slow
def test_audit_finds_nothing_in_built_in_benchmarks(run_cli):
    reports_by_name = run_cli("audit", discovery.BUILT_IN_DIRECTORY, "--json").json
    findings_by_name = {
        benchmark_name: audit_report["faults"]
        for benchmark_name, audit_report in reports_by_name.items()
        if audit_report["faults"]
    }
    assert findings_by_name == {}
    assert len(reports_by_name) == len(discovery.list_suite_entries())
