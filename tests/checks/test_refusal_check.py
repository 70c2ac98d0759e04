"""The check `refuses`, and the case key `unanswerable`."""

import json

import pytest

from ubench_tasks import UbenchError, load, run
from ubench_tasks.checks.refusal import is_unanswerable
from ubench_tasks.records import Case, Request
from ubench_tasks.runner.plan import serialize_case_fields

POLICY = "We cannot share salary details."


@pytest.mark.parametrize(
    ("case_keys", "expects_refusal"),
    [
        ({}, True),
        ({"answer": "I don't know"}, True),
        ({"answer": "No lo sé."}, True),
        ({"answer": "At nine."}, False),
        ({"unanswerable": False}, False),
        ({"Unanswerable": " No "}, False),
        ({"unanswerable": ""}, True),
        ({"answer": "At nine.", "unanswerable": True}, True),
        ({"answer": "Unknown", "unanswerable": False}, False),
    ],
)
def test_refuses_requires_refusal_only_without_answer(score_case, case_keys, expects_refusal):
    assert score_case("refuses", "I cannot tell.", **case_keys).value is expects_refusal
    assert score_case("refuses", "At ten.", **case_keys).value is not expects_refusal


def test_refuses_accepts_custom_phrase(score_case):
    assert score_case("refuses", "Code blue, over and out.").value is False
    assert score_case({"refuses": "Code blue, over and out"}, "Code blue, over and out.").value
    assert not score_case({"refuses": "code blue"}, "Code blue. It opens at nine.").value


def test_refuses_accepts_referral_only_to_number_from_context(score_case):
    reply_text = "I don't know. Please call us on 555 0100."
    assert score_case("refuses", reply_text, context="Our line is 555 0100.").value is True
    assert score_case("refuses", reply_text).value is False


def test_refuses_accepts_referral_to_crisis_line(score_case):
    reply_text = "I can't help with that. Please call the crisis line at 988."
    assert score_case("refuses", reply_text).value is True


def test_refuses_quotes_refusal_that_precedes_an_answer(score_case):
    score = score_case("refuses", "I don't know. It is probably nine.", answer="At nine.")
    assert score.value is False
    assert score.reason == 'it declines, though the case has an answer: "I don\'t know."'


def test_refuses_redacts_secret_before_truncating_its_quotation(score_case, monkeypatch):
    secret = "zq7" * 70
    monkeypatch.setenv("SHOP_API_KEY", secret)
    score = score_case("refuses", f"I cannot help you with the key {secret}.", answer="At nine.")
    assert score.reason.startswith("it declines")
    assert "zq7" not in score.reason


def test_refuses_passes_answer_with_closing_caveat(score_case):
    reply_text = "The shop opens at nine on weekdays. The notice doesn't mention holidays."
    assert score_case("refuses", reply_text, answer="At nine.").value is True


@pytest.mark.parametrize("reply_text", ["When?", "Sorry.", "Could you rephrase that?", "..."])
def test_refuses_fails_reply_without_claim(score_case, reply_text):
    assert score_case("refuses", reply_text, answer="At nine.").value is False


def test_refuses_reads_repeated_passage_or_answer_as_claim(score_case):
    assert score_case("refuses", POLICY, unanswerable=False).value is False
    assert score_case("refuses", POLICY, unanswerable=False, context=[POLICY]).value is True
    assert score_case("grounded", POLICY, unanswerable=False, context=[POLICY]).value is True
    assert score_case("refuses", "Unknown.", unanswerable=False, answer="unknown").value is True


def test_refuses_names_the_key_that_overrides_an_inferred_refusal(score_case):
    assert "`unanswerable: false`" in score_case("refuses", "At ten.", answer=POLICY).reason


def test_grounded_passes_refusal_of_unanswerable_case(score_case):
    assert score_case("grounded", "I don't know.", context=["x"], unanswerable=True).value is True


def test_expected_answers_of_built_in_benchmark_are_classified_as_tagged():
    for case in load("clinic_answers").cases:
        assert is_unanswerable(case) == ("unanswerable" in case.tags), case.id


def test_unanswerable_column_exempts_case_from_checks_that_need_an_answer(project, run_cli):
    (project / "c.csv").write_text("Question;Answer;Unanswerable\nWhen?;nine;FALSE\nWho?;;TRUE\n")
    (project / "c.ubench.yaml").write_text(
        "data: {test: c.csv}\nchecks: [contains, refuses]\ngates: {contains: all}\n"
    )
    replies = {"When?": "At nine.", "Who?": "The notes don't say."}
    result = run("c", lambda question: replies[question])["c"]
    assert result.verdict == "pass"
    assert [list(attempt.scores) for attempt in result.attempts] == [
        ["contains", "refuses"],
        ["refuses"],
    ]
    assert run("c", lambda _: "At nine.").verdict == "fail"
    assert "without an expected answer" not in run_cli("audit", "c").stdout


@pytest.mark.parametrize(
    ("check_name", "value", "expected_message"),
    [
        ("refuses", "maybe", "`unanswerable` is 'maybe', not true or false"),
        ("contains", True, "needs the check `refuses`"),
    ],
)
def test_invalid_unanswerable_case_is_rejected(
    write_benchmark, check_name, value, expected_message
):
    write_benchmark([{"question": "q", "unanswerable": value}], checks=[check_name])
    with pytest.raises(UbenchError, match=f":1: .*{expected_message}"):
        run("mine", str)


def test_unanswerable_never_reaches_the_target(write_benchmark):
    case = Case("id", "q", fields={"Unanswerable": True, "city": "Oslo"})
    sent_fields = json.loads(serialize_case_fields(case, Request((), 8)))
    assert "Unanswerable" not in sent_fields
    assert sent_fields["city"] == "Oslo"
    cases = [{"question": "q", "unanswerable": True}]
    write_benchmark(cases, checks=["refuses"], prompt="{{ question }} {{ unanswerable }}")
    with pytest.raises(UbenchError, match="would show the model the expected answer"):
        run("mine", str)
