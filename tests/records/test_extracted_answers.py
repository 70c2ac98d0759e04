"""`Score.extracted` on its way from a check to the history and the reports."""

import pytest

from ubench_tasks import Reply, load, load_run, run
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.records.score import MAX_EXTRACTED_LENGTH
from ubench_tasks.records.serialization import deserialize_attempt, serialize_attempt
from ubench_tasks.reports.explanations import explain_result

SECRET = "sk-extracted-0123456789abcdef"
CAPTURE_ALL = {"label": {"pattern": "(?s).+"}}
CASES = [
    {"id": "found", "question": "The answer is billing.", "answer": "billing"},
    {"id": "wrong", "question": "The answer is billing!", "answer": "delivery"},
    {"id": "absent", "question": "Thank you for your kind message.", "answer": "delivery"},
]
EXPECTED_ANSWERS = [{"label": "billing"}, {"label": "billing"}, {"label": ""}]


def echo_question(question):
    return question


@pytest.fixture
def score_reply(write_benchmark):
    """Return a function that scores one reply to a case that expects "billing"."""

    def score_text(reply_text, checks=(), case_checks=()):
        """Return the attempt for `reply_text` under `checks` and the case's `case_checks`."""
        row = {"question": "Which team?", "answer": "billing", "checks": list(case_checks)}
        benchmark = load(write_benchmark([row], checks=list(checks)))
        [attempt] = score_replies(benchmark, benchmark.cases, [Reply(reply_text)])
        return attempt

    return score_text


def test_loaded_run_has_the_scores_of_the_fresh_one(write_benchmark):
    fresh_run = run(write_benchmark(CASES, checks=["label", "length"]), echo_question)
    fresh_attempts = fresh_run["mine"].attempts
    loaded_attempts = load_run(fresh_run.id)["mine"].attempts
    assert [attempt.extracted for attempt in loaded_attempts] == EXPECTED_ANSWERS
    assert [attempt.scores for attempt in loaded_attempts] == [
        attempt.scores for attempt in fresh_attempts
    ]


def test_resumed_run_has_extracted_answers(write_benchmark, run_cli, project):
    (project / "flaky_app.py").write_text(
        "from pathlib import Path\n"
        "def answer(question):\n"
        "    if 'Thank' in question and not Path('resumed').exists():\n"
        "        raise KeyboardInterrupt\n"
        "    return question\n"
    )
    write_benchmark(CASES)
    run_cli("run", "mine", "--model=python:flaky_app:answer", "--run-id=first")
    assert load_run("first").status == "interrupted"
    (project / "resumed").touch()
    run_cli("resume", "first")
    attempts = load_run("first")["mine"].attempts
    assert [attempt.extracted for attempt in attempts] == EXPECTED_ANSWERS


def test_attempt_stored_without_the_key_has_none(score_reply):
    attempt_json = serialize_attempt(score_reply("billing", ["label"]))
    del attempt_json["extracted"]
    assert deserialize_attempt(attempt_json).scores["label"].extracted is None


def test_attempt_without_extraction_omits_the_key(score_reply):
    assert "extracted" not in serialize_attempt(score_reply("billing", ["equals"]))


def test_long_answer_is_truncated(score_reply):
    extracted = score_reply("x" * 10_000, [CAPTURE_ALL]).extracted["label"]
    assert extracted == "x" * (MAX_EXTRACTED_LENGTH - 1) + "…"


@pytest.mark.parametrize("padding_length", [0, MAX_EXTRACTED_LENGTH - 20])
def test_secret_is_redacted_even_at_the_truncation(score_reply, monkeypatch, padding_length):
    monkeypatch.setenv("EXTRACTED_API_KEY", SECRET)
    attempt = score_reply("x" * padding_length + SECRET, [CAPTURE_ALL])
    assert attempt.extracted["label"] == "x" * padding_length + "[secret]"


def test_secret_is_redacted_in_a_passing_score(write_benchmark, monkeypatch):
    monkeypatch.setenv("EXTRACTED_API_KEY", SECRET)
    rows = [{"question": "Which key?", "answer": SECRET}]
    benchmark = load(write_benchmark(rows, checks=["label", "macro_f1"]))
    [attempt] = score_replies(benchmark, benchmark.cases, [Reply(SECRET)])
    assert SECRET not in repr(attempt.scores)


@pytest.mark.parametrize(
    ("case_checks", "expected"),
    [
        ([{"contains": "billing"}], None),
        ([{"contains": "billing"}, "label"], "billing"),
        (["label", {"number": 5}], "label: billing; number: (nothing)"),
    ],
)
def test_case_checks_combine_extracted_answers(score_reply, case_checks, expected):
    attempt = score_reply("The answer is billing.", case_checks=case_checks)
    assert attempt.scores["case_checks"].extracted == expected


def test_pytest_explanation_has_extracted_answers(write_benchmark):
    result = run(write_benchmark(CASES, gates={"label": "all"}), echo_question)["mine"]
    lines = [line for line in explain_result(result).splitlines() if "label extracted" in line]
    assert lines == ["  label extracted: billing", "  label extracted: (nothing)"]


def test_html_trace_escapes_the_extracted_answer(write_benchmark, run_cli):
    rows = [{"id": "markup", "question": "<script>alert(1)</script>", "answer": "billing"}]
    [attempt] = run(write_benchmark(rows, checks=[CAPTURE_ALL]), echo_question)["mine"].attempts
    assert "<script>" in attempt.extracted["label"]
    html = run_cli("show", "last", "--case=markup", "--format=html").stdout
    assert ">extracted<" in html
    assert "<script>alert" not in html
