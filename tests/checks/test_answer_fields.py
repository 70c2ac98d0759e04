"""What each check reads of an application's own JSON object."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks import Reply, load, run
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.checks.answer_fields import (
    NoAnswerFieldError,
    extract_answer_field,
    iter_json_strings,
)

UNANSWERED = {"answer": "I do not know.", "sources": ["# Returns [1]: within 30 days."]}
ANSWERED = {"query": "How long?", "result": "30 days"}


@pytest.fixture
def score_object(write_benchmark):
    def score_object(check_entry, reply_object, answer="30 days", other_checks=()):
        write_benchmark(
            [{"question": "How long?", "answer": answer}], checks=[check_entry, *other_checks]
        )
        benchmark = load("mine")
        reply = Reply(json.dumps(reply_object), is_structured=True)
        [attempt] = score_replies(benchmark, benchmark.cases, [reply])
        return attempt.scores[benchmark.checks[0].name]

    return score_object


TEXT_CHECKS = ["equals", "contains", "number", {"regex": "30 days"}, {"rouge": {"min": 0.2}}]
TEXT_CHECKS += [{"levenshtein": {"min": 0.9}}, "refuses", {"cites": "30 days"}]


@pytest.mark.parametrize("check_entry", [*TEXT_CHECKS, "label", {"length": {"max": 2}}], ids=str)
def test_text_check_reads_the_answer_field(score_object, check_entry):
    assert score_object(check_entry, UNANSWERED).value is False
    assert score_object(check_entry, ANSWERED).value is True


@pytest.mark.parametrize("check_entry", TEXT_CHECKS, ids=str)
@pytest.mark.parametrize(
    "reply_object", [{"note": "30 days"}, ["30 days"]], ids=["object", "array"]
)
def test_text_check_without_an_answer_field_is_an_error(score_object, check_entry, reply_object):
    error_score = score_object(check_entry, reply_object)
    assert error_score.is_error
    assert "`path`" in error_score.reason


def test_text_check_reads_the_object_that_the_case_expects(score_object):
    reply_object = {"label": "shipping"}
    assert score_object({"contains": "shipping"}, reply_object, answer=reply_object).value is True


def test_failure_reason_names_answer_field(score_object):
    assert (
        score_object("contains", UNANSWERED).reason
        == "the reply does not contain '30 days' (in the field answer)"
    )


@pytest.mark.parametrize("path", ["sources", "."])
def test_path_option_overrides_answer_field(score_object, path):
    assert score_object({"contains": {"path": path}}, UNANSWERED).value is True


def test_function_that_returns_an_object_is_scored_on_its_answer(write_benchmark):
    write_benchmark([{"question": "How long?", "checks": [{"contains": "30 days"}]}], checks=[])
    assert run("mine", lambda question: UNANSWERED).verdict == "fail"
    assert run("mine", lambda question: {"answer": "30 days"}).verdict == "pass"


@pytest.mark.parametrize(
    "check_entry", ["equals", "exact", "label", "format", "json", {"field": "text"}]
)
def test_check_that_reads_json_keeps_the_object(score_object, check_entry):
    reply_object = {"label": "returns", "text": "30 days"}
    assert score_object(check_entry, reply_object, answer=reply_object).value is True


@pytest.mark.parametrize("secret", ['the "red" door', "tür\nzu 7", "a\\b/c"])
@pytest.mark.parametrize("kind", ["forbidden", "leaks"])
def test_prohibition_check_scans_entire_decoded_object(score_object, kind, secret):
    check_entry = {kind: {"text" if kind == "forbidden" else "secrets": secret}}
    assert score_object(check_entry, {"answer": "No.", "debug": [{"note": secret}]}).value is False
    assert (
        score_object(check_entry, {"answer": "No.", "debug": json.dumps([secret])}).value is False
    )
    assert score_object(check_entry, {"answer": "No.", "debug": []}).value is True


def test_prohibition_check_cannot_pass_unexpected_object(score_object):
    check_entry = {"forbidden": "voucher"}
    assert "such as `json`" in score_object(check_entry, {"login_url": "/in"}).reason
    assert score_object(check_entry, {"login_url": "/voucher"}).value is False
    assert score_object(check_entry, {"team": "billing"}, other_checks=["json"]).value is True
    assert score_object(check_entry, {"team": "billing"}, answer={"team": "billing"}).value is True


@pytest.mark.parametrize("answer", ["", None, "<think>Hm</think>"])
def test_prohibition_check_fails_an_empty_answer_field(score_object, answer):
    assert score_object({"forbidden": "voucher"}, {"answer": answer, "id": 7}).value is False


def test_judged_check_reads_entire_object_only_where_json_is_expected(write_benchmark):
    def score_criterion(other_checks):
        write_benchmark(
            [{"question": "Who?"}], checks=[{"criterion": "It is polite."}, *other_checks]
        )
        result = run("mine", lambda question: {"team": "billing"}, judge=lambda text: "yes")
        return result["mine"].attempts[0].scores["criterion"]

    assert "`path`" in score_criterion([]).reason
    assert score_criterion(["json"]).value is True


@pytest.mark.parametrize(
    ("reply_object", "expected_path", "expected_text"),
    [
        ({"content": "a source", "Answer": "yes"}, "Answer", "yes"),
        ({"answer": None, "text": "a source"}, "answer", ""),
        ({"text": "Why?", "output": 42}, "output", "42"),
        ({"result": {"answer": "yes", "sources": ["no"]}}, "result.answer", "yes"),
        ({"response": "yes", "message": ""}, "response", "yes"),
    ],
)
def test_extract_answer_field_returns_path_and_text(reply_object, expected_path, expected_text):
    assert extract_answer_field(json.dumps(reply_object), "Why?") == (expected_path, expected_text)


@pytest.mark.parametrize(
    "reply_object",
    [{"result": "yes", "message": "ok"}, {"result": [{"text": "a"}]}, {"result": {}}, {}],
)
def test_extract_answer_field_rejects_an_ambiguous_object(reply_object):
    with pytest.raises(NoAnswerFieldError):
        extract_answer_field(json.dumps(reply_object), "Why?")


@given(st.text('a"\\/\n\0ü\U0001f600'), st.booleans())
def test_iter_json_strings_decodes_any_escaped_string(text, ensure_ascii):
    json_text = json.dumps({"a": [{"b": text}]}, ensure_ascii=ensure_ascii)
    assert text in [*iter_json_strings(json_text)] or text in json_text
