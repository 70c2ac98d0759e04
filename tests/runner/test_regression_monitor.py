"""Cases that failed before run first, and regressions are reported during the run."""

import time

import pytest

from ubench_tasks import run

CASE_COUNT = 60


@pytest.mark.slow
def test_monitor_prioritizes_failures_and_reports_regressions_early(write_benchmark):
    write_benchmark("a" * CASE_COUNT)
    received_questions = []
    failing_questions = {"q50"}
    reported_questions = []
    call_counts_at_report = []

    def answer_question(question):
        received_questions.append(question)
        time.sleep(0.02)
        return {"label": "b" if question in failing_questions else "a"}

    def record_regression(benchmark_name, attempt):
        reported_questions.append(attempt.case.question)
        call_counts_at_report.append(len(received_questions))

    run("mine", answer_question)
    received_questions.clear()
    failing_questions |= {f"q{index}" for index in range(0, CASE_COUNT, 3)}
    result = run("mine", answer_question, on_regression=record_regression)["mine"]
    assert received_questions[0] == "q50"
    assert len(reported_questions) == 5
    assert call_counts_at_report[0] < CASE_COUNT / 2
    assert set(reported_questions) <= failing_questions - {"q50"}
    attempt_questions = [attempt.case.question for attempt in result.attempts]
    assert attempt_questions == [f"q{index}" for index in range(CASE_COUNT)]
